//! Functions of the program's that the C library calls under a lock of its own.
//!
//! The library's locks order nothing, but these callbacks rely on one. So each is hooked when the library is
//! given it, and passes order on to the next that runs under the same lock.
//! Gives up: streams with one cookie count as one, and a callback that the program ran for itself since its
//! second thread started has been translated without a hook.

use vm::{GuestAddr, memory, with_vector_state_saved};

use crate::event::Event;
use crate::functions::Function;
use crate::sync::Key;
use crate::{lock, runtimes};

/// Which of the library's locks a callback runs under.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Guard {
    /// That of a stream from `fopencookie`. The callback's first argument is the cookie.
    Stream,
    /// The loader's, in `dl_iterate_phdr`.
    ModuleList,
}

impl Guard {
    /// Its name in the table of functions, which no symbol has.
    pub const fn row(self) -> &'static str {
        match self {
            Self::Stream => "(stream-callback)",
            Self::ModuleList => "(module-callback)",
        }
    }

    fn key(self, args: &[u64; 6]) -> Key {
        Key::Callbacks(match self {
            Self::Stream => args[0],
            Self::ModuleList => u64::MAX,
        })
    }
}

impl Event<'_, '_> {
    /// The library's function has just been called.
    #[cold]
    pub fn hook_callbacks(&mut self, guard: Guard, args: &[u64; 6]) {
        // `fopencookie` takes a structure of four functions, which lies above the return address.
        let on_stack = |word: u64| memory::read_u64(self.guest.stack_pointer() + word * 8).ok();
        let callbacks = match guard {
            Guard::Stream => [1, 2, 3, 4].map(on_stack),
            Guard::ModuleList => [Some(args[0]), None, None, None],
        };
        with_vector_state_saved(|| {
            let Some((function, _)) = Function::named(guard.row()) else { return };
            let mut modules = lock(&self.detector.modules);
            for callback in callbacks.into_iter().flatten().map(GuestAddr) {
                // The unwinder walks the modules at each `throw`, which is to order nothing.
                let is_own = modules.at(callback).is_some_and(|module| {
                    let symbol =
                        module.symbols.as_ref().and_then(|all| all.function_symbol(module.offset(callback)));
                    !runtimes::is_threading_runtime(&module.path, symbol.map_or("", |(_, name)| name))
                });
                if is_own && !modules.is_runtime(callback) && modules.function_at(callback).is_none() {
                    modules.place(callback, function);
                }
            }
        });
    }

    /// Returns whether it was the library that called.
    #[cold]
    pub fn begin_callback(&mut self, guard: Guard, args: &[u64; 6]) -> bool {
        let caller = self.guest.backtrace().nth(1);
        let is_guarded = with_vector_state_saved(|| {
            caller.is_some_and(|caller| lock(&self.detector.modules).is_runtime(caller.pc))
        });
        if is_guarded {
            self.receive(guard.key(args));
        }
        is_guarded
    }

    #[cold]
    pub fn end_callback(&mut self, guard: Guard, args: &[u64; 6]) {
        self.signal(guard.key(args));
    }
}
