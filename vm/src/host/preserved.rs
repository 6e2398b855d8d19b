//! The guest's values of the registers that the light gate leaves in the hardware.
//!
//! Rust preserves them, so each is in its register or in some frame of the engine's stack. Unwinding that
//! stack finds them when a report wants them, and the gate pays nothing.

use std::ffi::{c_int, c_void};

/// `rbx`, `rbp` and `r12` to `r14`: the number of each in instructions, and in DWARF.
const PRESERVED: [(usize, c_int); 5] = [(3, 3), (5, 6), (12, 12), (13, 13), (14, 14)];

type Visitor = extern "C" fn(frame: *mut c_void, registers: &mut [u64; 16]) -> c_int;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: Visitor, registers: &mut [u64; 16]) -> c_int;
    fn _Unwind_GetGR(frame: *mut c_void, register: c_int) -> u64;
}

/// Sets those of `registers` to what they were at the gate, which the caller must have come through.
pub(crate) fn recover(registers: &mut [u64; 16]) {
    // The gate has no unwind information, so it is the last frame that is visited.
    extern "C" fn visit(frame: *mut c_void, registers: &mut [u64; 16]) -> c_int {
        for (number, dwarf_number) in PRESERVED {
            // SAFETY: the frame is the unwinder's, which knows where every preserved register is.
            registers[number] = unsafe { _Unwind_GetGR(frame, dwarf_number) };
        }
        0
    }
    // SAFETY: this only reads the engine's stack and tables, and lends `registers` to `visit`.
    unsafe { _Unwind_Backtrace(visit, registers) };
}
