//! New threads and new processes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};

use syscalls::{Errno, Sysno};

use crate::cpu::{Cpu, RAX, RSP, mailbox};
use crate::host::call::{RESTART, SysResult, call, gettid};
use crate::host::thread::{self as host, HostThread, set_gs_base};
use crate::sched::{Seat, head_start};
use crate::signal::host::{self as signals, HandlerStack};
use crate::sites::SiteId;
use crate::stacks::ShadowStack;
use crate::thread::Thread;
use crate::tool::NewThread;
use crate::vcpu::Vcpu;
use crate::{GuestAddr, ThreadId, Tool, lock, memory};

const THREAD: i32 = libc::CLONE_VM | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
/// What we do ourselves, whichever way the child is made.
const EMULATED: i32 = libc::CLONE_SETTLS | libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID;
/// The signal that the C library's first `pthread_create` takes for itself.
const SIGSETXID: i32 = 33;

#[derive(Clone, Copy, Default)]
struct Request {
    flags: u64,
    stack_pointer: GuestAddr,
    stack_bottom: Option<GuestAddr>,
    parent_word: GuestAddr,
    child_word: GuestAddr,
    thread_pointer: GuestAddr,
    clears_handlers: bool,
}

impl Request {
    fn new(name: Sysno, args: [u64; 6]) -> Result<Self, Errno> {
        let [flags, stack_pointer, parent_word, child_word, thread_pointer, _] = args.map(GuestAddr);
        let flags = u64::from(flags.0 as u32);
        let with_flags = |flags: i32| Self { flags: (flags | libc::SIGCHLD) as u64, ..Self::default() };
        match name {
            Sysno::fork => Ok(with_flags(0)),
            Sysno::vfork => Ok(with_flags(libc::CLONE_VM | libc::CLONE_VFORK)),
            Sysno::clone => {
                Ok(Self { flags, stack_pointer, parent_word, child_word, thread_pointer, ..Self::default() })
            }
            _ => Self::from_structure(GuestAddr(args[0]), args[1]),
        }
    }

    /// What `clone` cannot say gets `ENOSYS`, as on a kernel without `clone3`.
    fn from_structure(structure: GuestAddr, len: u64) -> Result<Self, Errno> {
        const CLEAR_HANDLERS: u64 = 1 << 32;
        if len < 64 {
            return Err(Errno::EINVAL);
        }
        let [flags, pidfd, child_word, parent_word, signal, stack, size, thread_pointer] =
            memory::read_words(structure)?;
        let chosen_ids = if len < 80 { 0 } else { memory::read_u64(structure + 72)? };
        let has = |wanted: i32| flags as i32 & wanted == wanted;
        if flags & !(CLEAR_HANDLERS | 0xffff_ff00) != 0
            || chosen_ids != 0
            || has(libc::CLONE_PIDFD | libc::CLONE_PARENT_SETTID)
        {
            return Err(Errno::ENOSYS);
        }
        let clears_handlers = flags & CLEAR_HANDLERS != 0;
        if signal > 64 || (stack == 0) != (size == 0) || clears_handlers && has(libc::CLONE_SIGHAND) {
            return Err(Errno::EINVAL);
        }
        Ok(Self {
            flags: flags & !CLEAR_HANDLERS | signal,
            stack_pointer: GuestAddr(stack) + size,
            stack_bottom: (stack != 0).then_some(GuestAddr(stack)),
            parent_word: GuestAddr(if has(libc::CLONE_PIDFD) { pidfd } else { parent_word }),
            child_word: GuestAddr(child_word),
            thread_pointer: GuestAddr(thread_pointer),
            clears_handlers,
        })
    }

    fn has(&self, flags: i32) -> bool {
        self.flags as i32 & flags == flags
    }

    fn store_id(&self, flag: i32, word: GuestAddr, id: u32) {
        if self.has(flag) {
            let _ = memory::write(word, &id.to_le_bytes());
        }
    }

    fn exit_word(&self) -> GuestAddr {
        if self.has(libc::CLONE_CHILD_CLEARTID) { self.child_word } else { GuestAddr(0) }
    }

    fn set_registers(&self, cpu: &mut Cpu) {
        cpu.gpr[RAX] = 0;
        if !self.stack_pointer.is_null() {
            cpu.gpr[RSP] = self.stack_pointer.0;
        }
        if self.has(libc::CLONE_SETTLS) {
            cpu.fs_base = self.thread_pointer.0;
        }
    }
}

impl<T: Tool> Thread<T> {
    pub(super) fn clone_call(&mut self, name: Sysno, args: [u64; 6], site: SiteId) -> SysResult {
        let request = Request::new(name, args)?;
        signals::block_all();
        let shares_only_memory = request.has(libc::CLONE_VM) && !request.has(libc::CLONE_THREAD);
        let result = match request.flags as i32 & THREAD {
            _ if mailbox().pending.load(Relaxed) != 0 => Err(RESTART),
            THREAD => self.new_thread(&request, site),
            0 => self.fork(&request),
            _ if shares_only_memory && request.has(libc::CLONE_VFORK) => self.vfork(&request),
            _ if shares_only_memory => self.new_thread(&request, site),
            _ => Err(Errno::EINVAL),
        };
        signals::restore_mask();
        result
    }

    /// Also makes a process that runs beside us in our memory. To the scheduler and the tool it is a thread.
    fn new_thread(&mut self, request: &Request, site: SiteId) -> SysResult {
        let (started, process_id) = mpsc::channel();
        let is_process = !request.has(libc::CLONE_THREAD);
        let as_process = is_process.then_some((*request, started));
        if is_process {
            self.alone(|thread| thread.tool.forking(&mut thread.state));
        }
        let (engine, tool, process) = (self.vcpu.engine, self.tool, self.vcpu.process.clone());
        let (shadow, handler_stack) =
            ShadowStack::new().ok().zip(HandlerStack::new().ok()).ok_or(Errno::EAGAIN)?;
        let mut registers = self.vcpu.cpu.clone();
        request.set_registers(&mut registers);
        let (stack_pointer, thread_pointer) = (GuestAddr(registers.gpr[RSP]), GuestAddr(registers.fs_base));
        let (pc, mask, exit_word) = (self.vcpu.pc, signals::guest_mask(), request.exit_word());
        let (seat, identity) = (Arc::new(Seat::default()), Arc::new(Mutex::new(None)));
        let filters = self.vcpu.filters.clone();
        let latest = ThreadId(engine.threads_created.load(Relaxed));
        let (lead, handicap) = head_start(engine.scheduler.schedule, latest).filter(|_| !is_process).unzip();
        self.vcpu.head_start = lead;
        let (own_seat, own_identity) = (seat.clone(), identity.clone());

        let live = move |host_thread: HostThread| {
            handler_stack.activate();
            engine.scheduler.await_permit(&own_seat);
            let Some((id, state)) = lock(&own_identity).take() else { return };
            // SAFETY: this host thread is new.
            let mut vcpu = unsafe { Vcpu::new(engine, process, id, own_seat, shadow) };
            registers.own_address = vcpu.cpu.own_address;
            *vcpu.cpu = registers;
            (vcpu.pc, vcpu.exit_word, vcpu.filters) = (pc, exit_word, filters);
            vcpu.shadow.start(vcpu.cpu, stack_pointer + 256, engine.stubs.wrong_return);
            mailbox().mask.store(mask, Relaxed);
            let mut thread = Thread { vcpu, tool, state, exit_status: None };
            if let Some((request, started)) = &as_process {
                thread.lend_to_process(request, started, &handler_stack);
            } else {
                handicap.into_iter().for_each(|handicap| handicap.wait(engine));
                signals::restore_mask();
                thread.run();
            }
            thread.retire_with(|| {
                handler_stack.recycle();
                host_thread.recycle();
            });
        };
        let kernel_id = engine.scheduler.place_new_thread(|| host::spawn(live))?;

        let id = ThreadId(engine.threads_created.fetch_add(1, Relaxed) + 1);
        if id == ThreadId(2) {
            lock(&self.vcpu.process.actions).install(SIGSETXID);
        }
        if !is_process {
            request.store_id(libc::CLONE_PARENT_SETTID, request.parent_word, kernel_id);
            request.store_id(libc::CLONE_CHILD_SETTID, request.child_word, kernel_id);
        }
        let stack_bottom = request.stack_bottom.or_else(|| self.guarded_stack_bottom(stack_pointer));
        let child = NewThread { id, kernel_id, stack_pointer, stack_bottom, thread_pointer, exit_word };
        let (_, state, mut guest) = self.event(site);
        *lock(&identity) = Some((id, tool.spawn(Some((state, &mut guest)), &child)));
        self.follow_watching();
        seat.assign(kernel_id);
        engine.scheduler.admit((self.vcpu.id, self.vcpu.seat.clone()), (id, seat));
        if is_process {
            return self.without_permit(|| process_id.recv().unwrap_or(Err(Errno::EAGAIN)));
        }
        Ok(kernel_id.into())
    }

    /// A process has no thread state of its own for the engine, so it takes that of this new thread, which
    /// sleeps as the parent of a `vfork` does and then exits in its place.
    fn lend_to_process(
        &mut self,
        request: &Request,
        started: &Sender<SysResult>,
        handler_stack: &HandlerStack,
    ) {
        if !request.has(libc::CLONE_SIGHAND) {
            self.vcpu.process = Arc::new(self.vcpu.process.for_child());
        }
        self.tool.lend_memory(&mut self.state, true);
        self.vcpu.dies_with_parent = true;
        let flags = request.flags & !(EMULATED as u64) | libc::CLONE_VFORK as u64;
        let result = host::vfork(flags, [request.parent_word, request.child_word], &mut || {
            // Once the engine's other threads are gone, nobody would hand this one a permit.
            host::die_with_parent(true);
            handler_stack.activate();
            self.vcpu.borrowed = true;
            self.become_child(request);
            let _ = started.send(Ok(gettid().into()));
            signals::restore_mask();
            self.run();
        });
        if result.is_err() {
            let _ = started.send(result);
        }
        self.take_back_from_child();
        self.vcpu.borrowed = false;
        let _ = self.exit_thread(0, self.here());
    }

    /// The child may have been killed while it waited.
    fn take_back_from_child(&mut self) {
        mailbox().pending.store(0, Relaxed);
        self.vcpu.seat.occupy();
        if !self.vcpu.has_permit {
            self.vcpu.engine.scheduler.reclaim(&self.vcpu.seat);
        }
    }

    fn follow_watching(&mut self) {
        let watching = self.tool.watches_memory();
        if self.vcpu.engine.watch_memory.swap(watching, Relaxed) != watching {
            self.empty_cache();
        }
    }

    /// The start of the mapping that holds `sp`, if a guard page says that all of it is stack.
    fn guarded_stack_bottom(&self, sp: GuestAddr) -> Option<GuestAddr> {
        let regions = lock(&self.vcpu.engine.regions);
        let (stack, _) = regions.at(sp - 1)?;
        let (guard, how) = regions.at(stack.start - 1)?;
        (how.protection == libc::PROT_NONE && guard.end.0 - guard.start.0 <= 1 << 16).then_some(stack.start)
    }

    fn fork(&mut self, request: &Request) -> SysResult {
        let (engine, id) = (self.vcpu.engine, self.vcpu.id);
        let for_kernel = request.flags & !(EMULATED as u64);
        let fork = || match for_kernel as i32 {
            libc::SIGCHLD => host::fork(),
            _ => call(Sysno::clone, [for_kernel, 0, request.parent_word.0]),
        };
        let result = self.alone(|thread| {
            thread.tool.forking(&mut thread.state);
            engine.scheduler.across_fork(id, fork, |result| *result == Ok(0))
        });
        if result == Ok(0) {
            let shares_descriptors = request.has(libc::CLONE_FILES);
            if let Some(standard_error) =
                self.vcpu.process.standard_error.as_ref().filter(|_| !shares_descriptors)
            {
                standard_error.descriptor.close();
            }
            self.vcpu.process = Arc::new(self.vcpu.process.for_child());
            self.become_child(request);
            self.vcpu.dies_with_parent = false;
            lock(&engine.roster).retain(|&thread, _| thread == id);
            host::forget_other_threads();
            engine.locks_new_mappings.store(false, Relaxed);
            self.tool.forked(&mut self.state);
            self.follow_watching();
        }
        result
    }

    fn become_child(&mut self, request: &Request) {
        request.set_registers(self.vcpu.cpu);
        request.store_id(libc::CLONE_CHILD_SETTID, request.child_word, gettid());
        set_gs_base(self.vcpu.cpu.fs_base);
        (self.vcpu.exit_word, self.vcpu.robust_list) = (request.exit_word(), GuestAddr(0));
        self.vcpu.seat.occupy();
        mailbox().held.store(0, Relaxed);
        self.start_timers_of_child();
        if request.clears_handlers {
            lock(&self.vcpu.process.actions).clear_handlers();
        }
    }

    /// The child stands in for this thread, with its permit, until it calls `exec` or exits.
    fn vfork(&mut self, request: &Request) -> SysResult {
        self.alone(|thread| thread.tool.forking(&mut thread.state));
        let vcpu = &mut self.vcpu;
        let (registers, frames, hooks) = (vcpu.cpu.clone(), vcpu.frames().to_vec(), vcpu.hooks.clone());
        let saved =
            (vcpu.pc, vcpu.mode, vcpu.alternate_stack, vcpu.exit_word, vcpu.robust_list, vcpu.borrowed);
        let (mask, generation, child_process) =
            (signals::guest_mask(), vcpu.generation, vcpu.process.for_child());
        let confinement = (vcpu.filters.clone(), vcpu.strict, vcpu.dies_with_parent);
        vcpu.dies_with_parent = false;
        let process = std::mem::replace(&mut vcpu.process, Arc::new(child_process));
        self.tool.lend_memory(&mut self.state, true);

        let flags = request.flags & !(libc::CLONE_SETTLS as u64);
        let result = host::vfork(flags, [request.parent_word, request.child_word], &mut || {
            self.vcpu.borrowed = true;
            self.become_child(request);
            signals::restore_mask();
            self.run();
        });

        self.take_back_from_child();
        let vcpu = &mut self.vcpu;
        (*vcpu.cpu, vcpu.hooks, vcpu.process, vcpu.generation) = (registers, hooks, process, generation);
        (vcpu.pc, vcpu.mode, vcpu.alternate_stack, vcpu.exit_word, vcpu.robust_list, vcpu.borrowed) = saved;
        (vcpu.filters, vcpu.strict, vcpu.dies_with_parent) = confinement;
        vcpu.shadow.replace(vcpu.cpu, &frames);
        mailbox().mask.store(mask, Relaxed);
        self.tool.lend_memory(&mut self.state, self.vcpu.borrowed);
        self.regained_permit();
        result
    }
}
