//! The guest's system calls. Most go to the kernel as they are; [`table`] says which may block.

pub(crate) mod bpf;
mod clone;
mod descriptors;
pub(crate) mod exec;
mod exit;
mod futex;
mod identity;
mod limits;
mod mappings;
mod proc;
mod seccomp;
pub mod table;
mod vsyscall;

use std::sync::atomic::Ordering::Relaxed;

use syscalls::{Errno, Sysno};

use crate::cpu::{RAX, RCX, RDI, RDX, RSI, mailbox};
use crate::host::call::{self, RESTART, SysResult};
use crate::host::thread::{LIBRARY_SIGNAL, await_new_threads, set_gs_base};
use crate::sched::SYSCALL_COST;
use crate::sites::SiteId;
use crate::thread::Thread;
use crate::tool::{Ending, Shortfall, SystemCall};
use crate::{GuestAddr, Schedule, Tool, memory, with_vector_state_saved};
use table::Blocking;

/// The newer futex calls, which would bypass the scheduler. Programs fall back on the old one.
const FUTEX2: [u64; 4] = [449, 454, 455, 456];

/// Where a call has the address of the signal mask that it sleeps under.
#[derive(Clone, Copy)]
enum MaskAt {
    Argument(usize),
    /// The last argument points to that address and the mask's size.
    LastPair,
}

fn may_aim_library_signal(name: Sysno, args: &[u64; 6]) -> bool {
    match name {
        Sysno::tkill | Sysno::pidfd_send_signal => args[1] as i32 == LIBRARY_SIGNAL,
        Sysno::tgkill | Sysno::rt_tgsigqueueinfo => args[2] as i32 == LIBRARY_SIGNAL,
        _ => name == Sysno::timer_create,
    }
}

impl<T: Tool> Thread<T> {
    /// `vcpu.pc` is already past the instruction, which is at `pc`.
    pub fn syscall(&mut self, site: SiteId, pc: GuestAddr) {
        if mailbox().pending.load(Relaxed) != 0 {
            return self.vcpu.pc = pc;
        }
        let cpu = &mut *self.vcpu.cpu;
        let number = u64::from(cpu.gpr[RAX] as u32);
        let args = [RDI, RSI, RDX, 10, 8, 9].map(|register| cpu.gpr[register]);
        (cpu.gpr[RCX], cpu.gpr[11]) = (self.vcpu.pc.0, cpu.rflags);
        let call = SystemCall { number, args, row: table::describe(number) };
        if self.vcpu.engine.scheduler.schedule == Schedule::Fair && number != libc::SYS_futex as u64 {
            mailbox().budget.fetch_sub(SYSCALL_COST, Relaxed);
        }
        // The C library makes this call on its way out of `pthread_create`.
        if number != libc::SYS_rt_sigprocmask as u64 {
            self.vcpu.head_start = None;
        }
        let result = match Sysno::new(number as usize) {
            // It replaces the vector state, and `rax` too.
            Some(Sysno::rt_sigreturn) => match self.sigreturn() {
                Ok(()) => return,
                Err(errno) => Err(errno),
            },
            name => {
                self.vcpu.in_call = Some((site, call));
                with_vector_state_saved(|| self.observed(&call, name, site))
            }
        };
        if self.exit_status.is_none() {
            self.end_if_time_is_up();
        }
        if !matches!(result, Err(RESTART | Errno::EINTR)) || mailbox().pending.load(Relaxed) == 0 {
            self.vcpu.in_call = None;
        }
        match result {
            Err(RESTART) => self.vcpu.pc = pc,
            result => self.vcpu.cpu.gpr[RAX] = call::encode(result) as u64,
        }
        if let Some(raised) = self.vcpu.after_syscall.take() {
            self.raise(*raised);
        }
    }

    fn observed(&mut self, call: &SystemCall, name: Option<Sysno>, site: SiteId) -> SysResult {
        if let Some(result) = self.filtered(call, site) {
            return result;
        }
        let (tool, state, mut guest) = self.event(site);
        tool.before_syscall(state, call, &mut guest);
        let result = match name {
            _ if FUTEX2.contains(&call.number) => Err(Errno::ENOSYS),
            Some(name) => self.perform(call, name, site),
            None => self.pass_on(call, call.args),
        };
        if result != Err(RESTART) && self.exit_status.is_none() {
            let (tool, state, mut guest) = self.event(site);
            tool.after_syscall(state, call, call::encode(result), &mut guest);
        }
        result
    }

    fn perform(&mut self, call: &SystemCall, name: Sysno, site: SiteId) -> SysResult {
        use Sysno::*;
        let args = call.args;
        if may_aim_library_signal(name, &args) {
            await_new_threads();
        }
        match name {
            futex => self.futex(call, site),
            sched_yield if self.vcpu.engine.scheduler.schedule == Schedule::Fair => {
                self.yield_permit();
                call::call(sched_yield, [])
            }
            mmap | munmap | mprotect | pkey_mprotect | mremap | madvise | brk | shmat | shmdt | mlockall
            | munlockall => self.change_mappings(name, args, site),
            clone | clone3 | fork | vfork => self.clone_call(name, args, site),
            execve => self.exec(libc::AT_FDCWD, [args[0], args[1], args[2]], 0),
            execveat => self.exec(args[0] as i32, [args[1], args[2], args[3]], args[4] as i32),
            exit => self.exit_thread(args[0] as i32, site),
            exit_group => self.end_process(Ending::Exit(args[0] as i32 & 0xff)),
            set_tid_address => {
                self.vcpu.exit_word = GuestAddr(args[0]);
                Ok(call::gettid().into())
            }
            // The kernel still walks the list if the process is killed.
            set_robust_list => call::call(name, args).inspect(|_| self.vcpu.robust_list = GuestAddr(args[0])),
            // The kernel cannot restart a sequence that runs from the code cache.
            rseq => Err(Errno::ENOSYS),
            // A thread that waits for a page would keep the permit from the thread that supplies it.
            userfaultfd if self.vcpu.engine.scheduler.schedule != Schedule::Parallel => {
                self.tool.shortfall(Shortfall::Refused("userfaultfd, which needs --sched parallel"));
                Err(Errno::ENOSYS)
            }
            ptrace if args[0] == libc::PTRACE_TRACEME.into() => {
                call::call(name, args).inspect(|_| self.vcpu.process.traced.store(true, Relaxed))
            }
            seccomp if args[0] as u32 == libc::SECCOMP_SET_MODE_FILTER => {
                self.add_filter(call, args[1], args[2])
            }
            seccomp if args[..3] == [libc::SECCOMP_SET_MODE_STRICT.into(), 0, 0] => self.become_strict(),
            prctl if args[0] as i32 == libc::PR_SET_SECCOMP => match args[1] as u32 {
                libc::SECCOMP_MODE_FILTER => self.add_filter(call, 0, args[2]),
                libc::SECCOMP_MODE_STRICT => self.become_strict(),
                _ => Err(Errno::EINVAL),
            },
            // A thread that a tracer stops would keep its permit, and the tracer here needs one too.
            ptrace
                if self.vcpu.dies_with_parent
                    && matches!(args[0] as u32, libc::PTRACE_ATTACH | libc::PTRACE_SEIZE) =>
            {
                self.tool.shortfall(Shortfall::Refused("the tracing of its own threads"));
                Err(Errno::EPERM)
            }
            getdents64 => self.list_folder(call),
            write | writev | pwrite64 | pwritev if self.vcpu.engine.opened_memory.load(Relaxed) => {
                self.write_perhaps_to_memory(call, name)
            }
            arch_prctl => self.arch_prctl(args),
            rt_sigaction => self.sigaction(args),
            rt_sigprocmask => self.sigprocmask(args),
            rt_sigtimedwait => self.take_held_signal(args).unwrap_or_else(|| self.pass_on(call, args)),
            rt_sigpending => self.sigpending(args),
            sigaltstack => self.sigaltstack(args),
            getrlimit => self.resource_limit(call, args[0], 0, args[1]),
            setrlimit => self.resource_limit(call, args[0], args[1], 0),
            prlimit64 if args[0] as u32 == 0 || args[0] as u32 == std::process::id() => {
                self.resource_limit(call, args[1], args[2], args[3])
            }
            close | close_range | dup | dup2 | dup3 | fcntl | fstat | newfstatat | statx | ioctl => {
                self.around_hidden_descriptors(call, name)
            }
            rt_sigsuspend => self.with_temporary_mask(call, MaskAt::Argument(0)),
            ppoll => self.with_temporary_mask(call, MaskAt::Argument(3)),
            epoll_pwait | epoll_pwait2 => self.with_temporary_mask(call, MaskAt::Argument(4)),
            pselect6 | io_pgetevents => self.with_temporary_mask(call, MaskAt::LastPair),
            timer_settime | timer_gettime | timer_getoverrun | timer_delete
                if self.is_own_timer(args[0] as i32) =>
            {
                Err(Errno::EINVAL)
            }
            _ => self.with_own_identity(call, name),
        }
    }

    /// Lets the kernel do the call, with these arguments.
    fn pass_on(&mut self, call: &SystemCall, args: [u64; 6]) -> SysResult {
        if call.row.is_none() {
            self.tool.shortfall(Shortfall::UnknownSyscall(call.number));
        }
        let blocks = !self.vcpu.engine.scheduler.is_only_thread()
            && match call.row.map_or(Blocking::Always, |row| row.blocking(&args)) {
                Blocking::Never => false,
                Blocking::Always => true,
                Blocking::OnDescriptor(position) => self.may_wait_on(args[position] as i32),
            };
        let perform = || call::interruptible(call.number, &args);
        if blocks { self.without_permit(perform) } else { perform() }
    }

    fn with_temporary_mask(&mut self, call: &SystemCall, at: MaskAt) -> SysResult {
        let mut args = call.args;
        let [mask, size] = match at {
            MaskAt::Argument(position) => [args[position], 0],
            MaskAt::LastPair => memory::read_words(GuestAddr(args[5])).unwrap_or_default(),
        };
        let substitute = self.mask_for_sleep(mask);
        let pair = [substitute.as_ref().map_or(0, call::address), size];
        match at {
            _ if substitute.is_none() => {}
            MaskAt::Argument(position) => args[position] = pair[0],
            MaskAt::LastPair => args[5] = call::address(&pair),
        }
        let result = self.pass_on(call, args);
        if result == Err(Errno::EINTR) && mask != 0 && mailbox().pending.load(Relaxed) != 0 {
            self.vcpu.temporary_mask = memory::read_u64(GuestAddr(mask)).ok();
        }
        result
    }

    fn arch_prctl(&mut self, args @ [code, value, ..]: [u64; 6]) -> SysResult {
        const SET_GS: u64 = 0x1001;
        const SET_FS: u64 = 0x1002;
        const GET_FS: u64 = 0x1003;
        const GET_GS: u64 = 0x1004;
        const ENABLE_SHADOW_STACK: u64 = 0x5001;
        let cpu = &mut *self.vcpu.cpu;
        match code {
            SET_GS | SET_FS if value >> 47 != 0 => return Err(Errno::EPERM),
            SET_GS => cpu.gs_base = value,
            SET_FS => {
                cpu.fs_base = value;
                set_gs_base(value);
            }
            GET_FS => memory::write_words(GuestAddr(value), [cpu.fs_base])?,
            GET_GS => memory::write_words(GuestAddr(value), [cpu.gs_base])?,
            // The processor's shadow stack would not agree with our calls and returns.
            ENABLE_SHADOW_STACK => return Err(Errno::EOPNOTSUPP),
            _ => return call::call(Sysno::arch_prctl, args),
        }
        Ok(0)
    }
}
