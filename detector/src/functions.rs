//! The functions that are hooked, by name, and what each means. The real function always runs.

use std::sync::LazyLock;

use locks::{Attempt, Mode};
use race::Kind;
use reports::LockKind;
use rustc_hash::FxHashMap;
use vm::Hook;

use crate::annotations;
use crate::callbacks::Guard;
use crate::contracts::{self, Contract};

/// The position of an argument.
pub(crate) type Arg = u8;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Size {
    Of(Arg),
    Product(Arg, Arg),
    /// That argument, rounded up to whole pages.
    Pages(Arg),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Meaning {
    /// Returns a block.
    Allocate(Size),
    /// Stores a block where its first argument points, and returns zero.
    AllocateInto(Size),
    /// Frees its first argument, and returns a block.
    Reallocate(Size),
    Free,
    /// Returns how much of its first argument the program may now use.
    UsableSize,

    /// Each of these has the object as its first argument, and returns zero for success.
    Init(LockKind),
    Destroy(LockKind),
    Lock(LockKind, Mode, Attempt),
    Unlock(LockKind),
    /// The mutex is the second argument.
    ConditionWait,
    Notify {
        all: bool,
    },
    BarrierWait,
    SemaphorePost,
    SemaphoreWait,
    /// Stores an `int` where its second argument points.
    SemaphoreValue,
    Once,
    /// The program's own use of a stream's lock, which unlike the library's orders its accesses.
    LockStream,
    UnlockStream,

    CreateThread {
        start: Arg,
    },
    /// Stores a result of this size where its second argument points.
    Join {
        result: u8,
    },
    /// Its first argument is a thread that has not been joined.
    UseThread,
    NameThread,

    OpenLibrary,
    /// The library keeps this buffer, and guards it with a lock of its own.
    LendBuffer {
        buffer: Arg,
        size: Option<Arg>,
    },
    /// The same, for the words that its first two arguments point to.
    LendResults,
    /// Is given functions of the program's, to call under a lock of the library's.
    TakeCallbacks(Guard),
    /// One of those functions.
    Callback(Guard),
    /// The program's way to a raw futex.
    Syscall,
    Contract(Contract),
    Annotation(annotations::Annotation),
    /// Reads or writes the hidden state that has this index in [`contracts::HIDDEN_STATE`].
    HiddenState(Kind, u8),
    /// As `Unseen`, and returns whether the thread has another piece of a loop to run.
    TakeWork,
    /// Orders nothing, and touches only the library's own state.
    Unseen,
    /// The same, for a function that allocates or frees.
    Aside,
}

/// Which modules a row applies to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    CLibrary,
    Anywhere,
    /// Anywhere, even where the function is not exported.
    Annotation,
}

use Attempt::{Blocking, Try};
use LockKind::{Barrier, Condition, Mutex, Rwlock, Semaphore, Spinlock};
use Meaning::*;
use Mode::{Exclusive, Shared};

/// glibc's handler that has each thread follow a `setuid`. It works on the caller's stack, ordered by
/// atomics of the library's own.
pub(crate) const SETXID_HANDLER: &str = "__nptl_setxid_sighandler";

/// Takes an ending thread off a list in Rust's standard library, under a lock that every new thread takes.
/// Its symbol ends so, after a path that differs between toolchains.
pub(crate) const RUST_THREAD_END: &str = "14stack_overflow3imp12drop_handler";

/// Each row's names are separated by spaces.
type Rows = &'static [(&'static str, Meaning)];

/// An allocator's own entry points often bypass its `malloc` and `free`, and may be mixed with them.
const ALLOCATOR: Rows = &[
    ("malloc valloc mallocx tc_malloc tc_valloc tc_new tc_newarray", Allocate(Size::Of(0))),
    ("mi_malloc mi_zalloc mi_malloc_small mi_malloc_aligned mi_zalloc_aligned mi_new", Allocate(Size::Of(0))),
    (
        "_Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t _ZnwmSt11align_val_t _ZnamSt11align_val_t",
        Allocate(Size::Of(0)),
    ),
    ("_ZnwmSt11align_val_tRKSt9nothrow_t _ZnamSt11align_val_tRKSt9nothrow_t", Allocate(Size::Of(0))),
    ("je_malloc je_mallocx _rjem_malloc _rjem_mallocx", Allocate(Size::Of(0))),
    ("calloc tc_calloc mi_calloc mi_mallocn je_calloc _rjem_calloc", Allocate(Size::Product(0, 1))),
    (
        "memalign aligned_alloc tc_memalign mi_memalign mi_aligned_alloc je_aligned_alloc",
        Allocate(Size::Of(1)),
    ),
    ("mi_heap_malloc mi_heap_zalloc mi_heap_malloc_aligned mi_heap_zalloc_aligned", Allocate(Size::Of(1))),
    ("pvalloc tc_pvalloc", Allocate(Size::Pages(0))),
    ("posix_memalign tc_posix_memalign mi_posix_memalign je_posix_memalign", AllocateInto(Size::Of(2))),
    ("realloc rallocx tc_realloc mi_realloc mi_realloc_aligned", Reallocate(Size::Of(1))),
    ("je_realloc je_rallocx _rjem_realloc _rjem_rallocx", Reallocate(Size::Of(1))),
    ("reallocarray", Reallocate(Size::Product(1, 2))),
    (
        "free cfree free_sized free_aligned_sized dallocx sdallocx tc_free tc_free_sized tc_delete tc_deletearray",
        Free,
    ),
    ("mi_free mi_free_size je_free je_dallocx je_sdallocx _rjem_free _rjem_dallocx _rjem_sdallocx", Free),
    ("_ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZdlPvRKSt9nothrow_t _ZdaPvRKSt9nothrow_t", Free),
    ("_ZdlPvSt11align_val_t _ZdaPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t", Free),
    ("_ZdlPvSt11align_val_tRKSt9nothrow_t _ZdaPvSt11align_val_tRKSt9nothrow_t", Free),
    ("malloc_usable_size sallocx xallocx tc_malloc_size mi_usable_size je_malloc_usable_size", UsableSize),
];

/// Sharing out an OpenMP loop takes atomic operations, but promises no order. The loops with `ordered`
/// have functions of their own for that.
const RUNTIMES: Rows = &[
    ("GOMP_loop_dynamic_next GOMP_loop_guided_next GOMP_loop_runtime_next", TakeWork),
    ("GOMP_loop_ull_dynamic_next GOMP_loop_ull_guided_next GOMP_loop_ull_runtime_next", TakeWork),
    ("GOMP_sections_next", TakeWork),
    (
        "__kmpc_dispatch_next_4 __kmpc_dispatch_next_4u __kmpc_dispatch_next_8 __kmpc_dispatch_next_8u",
        TakeWork,
    ),
    ("GOMP_single_start __kmpc_single", Unseen),
    (RUST_THREAD_END, Aside),
    // The first output to a C++ stream fills this cache, in whichever threads get there.
    ("_ZNKSt5ctypeIcE13_M_widen_initEv", Unseen),
];

const C_LIBRARY: Rows = &[
    ("pthread_mutex_init mtx_init", Init(Mutex)),
    ("pthread_rwlock_init", Init(Rwlock)),
    ("pthread_cond_init cnd_init", Init(Condition)),
    ("pthread_barrier_init", Init(Barrier)),
    ("sem_init", Init(Semaphore)),
    ("pthread_mutex_destroy mtx_destroy", Destroy(Mutex)),
    ("pthread_rwlock_destroy", Destroy(Rwlock)),
    ("pthread_spin_destroy", Destroy(Spinlock)),
    ("pthread_cond_destroy cnd_destroy", Destroy(Condition)),
    ("pthread_barrier_destroy", Destroy(Barrier)),
    ("sem_destroy", Destroy(Semaphore)),
    ("pthread_mutex_lock __pthread_mutex_lock mtx_lock", Lock(Mutex, Exclusive, Blocking)),
    ("pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock", Lock(Mutex, Exclusive, Try)),
    ("mtx_trylock mtx_timedlock", Lock(Mutex, Exclusive, Try)),
    ("pthread_rwlock_rdlock", Lock(Rwlock, Shared, Blocking)),
    (
        "pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock",
        Lock(Rwlock, Shared, Try),
    ),
    ("pthread_rwlock_wrlock", Lock(Rwlock, Exclusive, Blocking)),
    (
        "pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock",
        Lock(Rwlock, Exclusive, Try),
    ),
    ("pthread_spin_lock", Lock(Spinlock, Exclusive, Blocking)),
    ("pthread_spin_trylock", Lock(Spinlock, Exclusive, Try)),
    ("pthread_mutex_unlock __pthread_mutex_unlock mtx_unlock", Unlock(Mutex)),
    ("pthread_rwlock_unlock", Unlock(Rwlock)),
    ("pthread_spin_unlock pthread_spin_init", Unlock(Spinlock)),
    ("pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait cnd_wait cnd_timedwait", ConditionWait),
    ("pthread_cond_signal cnd_signal", Notify { all: false }),
    ("pthread_cond_broadcast cnd_broadcast", Notify { all: true }),
    ("pthread_barrier_wait", BarrierWait),
    ("sem_post", SemaphorePost),
    ("sem_wait sem_trywait sem_timedwait sem_clockwait", SemaphoreWait),
    ("sem_getvalue", SemaphoreValue),
    ("pthread_mutex_consistent mallopt malloc_trim mallinfo mallinfo2", Unseen),
    ("pthread_once __pthread_once", Once),
    ("flockfile ftrylockfile", LockStream),
    ("funlockfile", UnlockStream),
    ("pthread_create", CreateThread { start: 2 }),
    ("thrd_create", CreateThread { start: 1 }),
    ("pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np", Join { result: 8 }),
    ("thrd_join", Join { result: 4 }),
    ("pthread_cancel pthread_detach thrd_detach", UseThread),
    ("pthread_setname_np", NameThread),
    ("dlopen", OpenLibrary),
    ("setvbuf", LendBuffer { buffer: 1, size: Some(3) }),
    ("setbuffer initstate", LendBuffer { buffer: 1, size: Some(2) }),
    ("setbuf", LendBuffer { buffer: 1, size: None }),
    ("open_memstream open_wmemstream", LendResults),
    ("fmemopen", LendBuffer { buffer: 0, size: Some(1) }),
    ("fopencookie", TakeCallbacks(Guard::Stream)),
    ("dl_iterate_phdr", TakeCallbacks(Guard::ModuleList)),
    (Guard::Stream.row(), Callback(Guard::Stream)),
    (Guard::ModuleList.row(), Callback(Guard::ModuleList)),
    ("syscall", Syscall),
    (SETXID_HANDLER, Unseen),
];

struct Table {
    functions: Vec<(&'static str, Meaning)>,
    by_name: FxHashMap<&'static str, (u32, Scope)>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let contracts = contracts::FUNCTIONS.iter().map(|&(name, contract)| (name, Contract(contract)));
    let first_with =
        |state| contracts::HIDDEN_STATE.iter().position(|&(_, other)| other == state).unwrap_or(0);
    let hidden = [(Kind::Write, contracts::HIDDEN_STATE), (Kind::Read, contracts::HIDDEN_STATE_READERS)]
        .into_iter()
        .flat_map(|(kind, rows)| {
            rows.iter().map(move |&(name, state)| (name, HiddenState(kind, first_with(state) as u8)))
        });
    let library = C_LIBRARY.iter().copied().chain(contracts).chain(hidden).map(|row| (row, Scope::CLibrary));
    let annotations =
        annotations::FUNCTIONS.iter().map(|&(names, what)| ((names, Annotation(what)), Scope::Annotation));
    let mut table = Table { functions: Vec::new(), by_name: FxHashMap::default() };
    for ((names, meaning), scope) in
        ALLOCATOR.iter().chain(RUNTIMES).map(|&row| (row, Scope::Anywhere)).chain(library).chain(annotations)
    {
        for name in names.split(' ') {
            table.by_name.insert(name, (table.functions.len() as u32, scope));
            table.functions.push((name, meaning));
        }
    }
    table
});

const RESOLVER: u32 = 1 << 31;

/// An entry of the table, as a hook's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Function(pub u32);

impl Function {
    pub fn named(name: &str) -> Option<(Self, Scope)> {
        TABLE.by_name.get(name).map(|&(row, scope)| (Self(row), scope))
    }

    /// The symbol is only a resolver, which returns the address of the function itself.
    pub fn resolver(self) -> Self {
        Self(self.0 | RESOLVER)
    }

    /// For a resolver, the function that it chooses.
    #[inline]
    pub fn resolved(self) -> Option<Self> {
        (self.0 & RESOLVER != 0).then_some(Self(self.0 & !RESOLVER))
    }

    #[inline]
    pub fn meaning(self) -> Meaning {
        TABLE.functions.get(self.0 as usize).map_or(Unseen, |&(_, meaning)| meaning)
    }

    pub fn name(self) -> Option<&'static str> {
        TABLE.functions.get((self.0 & !RESOLVER) as usize).map(|&(name, _)| name)
    }

    pub fn hook(self, threaded: bool) -> Option<Hook> {
        // An opaque function must not allocate: the block would keep the history of an earlier one.
        let (opaque, leave) = match self.meaning() {
            _ if self.resolved().is_some() => (true, true),
            Contract(_) | HiddenState(..) | Syscall if !threaded => return None,
            Allocate(_) | AllocateInto(_) | Reallocate(_) | UsableSize | TakeWork => (true, true),
            Lock(..)
            | ConditionWait
            | BarrierWait
            | SemaphoreWait
            | SemaphoreValue
            | Join { .. }
            | Destroy(_) => (true, true),
            Free | Init(_) | Unlock(_) | Notify { .. } | SemaphorePost | Contract(_) | Unseen => {
                (true, false)
            }
            Aside
            | Once
            | OpenLibrary
            | Callback(_)
            | LockStream
            | UseThread
            | NameThread
            | CreateThread { .. } => (false, true),
            Annotation(annotation) => (false, annotation.needs_result()),
            TakeCallbacks(_) => (false, false),
            UnlockStream | LendBuffer { .. } | LendResults | Syscall | HiddenState(..) => (false, false),
        };
        Some(Hook { tag: self.0, opaque, leave, routine: None })
    }
}
