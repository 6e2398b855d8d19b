//! A call of a guest function that a tool asks for in answer to a client request.
//!
//! Invariant: the function returns to the request's own instruction, and the stack pointer tells that
//! return from a new request. The guest then goes on with every register as it was, but for the answer.

use crate::cpu::{RAX, RCX, RDI, RDX, RSI, RSP};
use crate::host::vector::VectorState;
use crate::sites::{Mode, SiteId};
use crate::stacks::Frame;
use crate::translate::CLIENT_REQUEST;
use crate::vcpu::Vcpu;
use crate::{GuestAddr, memory};

const RED_ZONE: u64 = 128;

#[derive(Default)]
pub(crate) struct Detours {
    /// A function and its arguments.
    pub wanted: Option<(GuestAddr, [u64; 4])>,
    /// Innermost last.
    interrupted: Vec<Interrupted>,
}

struct Interrupted {
    gpr: [u64; 16],
    vectors: VectorState,
    /// The stack pointer once the function has returned.
    return_sp: GuestAddr,
}

impl Vcpu {
    /// Starts the call that the tool has asked for at `request`, if any.
    pub fn start_detour(&mut self, request: SiteId) {
        let Some((function, args)) = self.detours.wanted.take() else { return };
        let return_sp = GuestAddr(self.sp().0.wrapping_sub(RED_ZONE) & !15);
        let sp = GuestAddr(return_sp.0.wrapping_sub(8));
        if memory::write_words(sp, [self.pc.0 - CLIENT_REQUEST.len() as u64]).is_err() {
            return;
        }
        let vectors = VectorState::capture(&self.cpu.xmm);
        self.detours.interrupted.push(Interrupted { gpr: self.cpu.gpr, vectors, return_sp });
        self.shadow.push(self.cpu, Frame::new(request, sp, self.engine.stubs.wrong_return));
        for (number, value) in [RDI, RSI, RDX, RCX].into_iter().zip(args) {
            self.cpu.gpr[number] = value;
        }
        (self.cpu.gpr[RSP], self.pc, self.mode) = (sp.0, function, Mode::Quiet);
    }

    /// Returns whether the request that the guest has reached is only the end of a call.
    pub fn finish_detour(&mut self) -> bool {
        let sp = self.sp();
        // Any inner ones were left by `longjmp`.
        let Some(index) = self.detours.interrupted.iter().rposition(|call| call.return_sp == sp) else {
            return false;
        };
        let Some(call) = self.detours.interrupted.drain(index..).next() else { return false };
        let result = self.cpu.gpr[RAX];
        self.cpu.gpr = call.gpr;
        self.cpu.gpr[RDX] = result;
        call.vectors.install(usize::MAX, &mut self.cpu.xmm);
        true
    }
}
