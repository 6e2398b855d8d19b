//! The ways to misuse a threading API.
//!
//! Invariant: a class's name in JSON never changes, since identifiers are derived from it.

use serde::{Deserialize, Serialize};

macro_rules! classes {
    ($($class:ident = $name:literal, $headline:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Misuse {
            $(#[doc = $headline] #[serde(rename = $name)] $class,)*
            /// A class from a later version.
            #[serde(other, rename = "unknown")]
            Unknown,
        }

        impl Misuse {
            /// The name in JSON.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$class => $name,)*
                    Self::Unknown => "unknown",
                }
            }

            pub fn headline(self) -> &'static str {
                match self {
                    $(Self::$class => $headline,)*
                    Self::Unknown => "misuse of a threading API",
                }
            }
        }
    };
}

classes! {
    UnlockUnlocked = "unlock-unlocked", "unlock of a lock that is not locked";
    UnlockForeign = "unlock-foreign", "unlock of a lock that another thread holds";
    UnlockInvalid = "unlock-invalid", "unlock of something that is not a lock";
    Relock = "relock", "relock of a lock that is not recursive";
    DestroyLocked = "destroy-locked", "destruction of a lock that is held";
    DestroyInvalid = "destroy-invalid", "destruction of an object that is not initialised";
    DestroyWithWaiters = "destroy-with-waiters", "destruction of an object that threads wait on";
    FreeLocked = "free-locked", "release of memory that contains a held lock";
    WrongKind = "wrong-kind", "use of one kind of synchronisation object as another";
    Reinitialised = "reinitialised", "initialisation of an object that is in use";
    Uninitialised = "uninitialised", "use of an object that is destroyed or was never initialised";
    NeverDestroyed = "never-destroyed", "a lock is never destroyed";
    ExitHoldingLock = "exit-holding-lock", "a thread exits while it holds a lock";
    WaitUnlocked = "wait-unlocked", "condition wait with a mutex that is not locked";
    WaitForeign = "wait-foreign", "condition wait with a mutex that another thread holds";
    WaitInvalid = "wait-invalid", "condition wait with something that is not a mutex";
    WaitRecursive = "wait-recursive", "condition wait with a mutex that is locked more than once";
    ConditionTwoMutexes = "condition-two-mutexes", "one condition variable is used with two mutexes";
    SignalUnlocked = "signal-unlocked", "signal of a condition variable without its mutex";
    BarrierZeroCount = "barrier-zero-count", "initialisation of a barrier with a count of zero";
    BarrierDestroyUnordered = "barrier-destroy-unordered", "destruction of a barrier that may still be in use";
    SemaphoreWithoutPost = "semaphore-without-post", "a semaphore wait succeeds without a post";
    CallFailed = "call-failed", "a threading call fails";
    InvalidThread = "invalid-thread", "use of a thread that is joined, detached or unknown";
    HeldTooLong = "held-too-long", "a lock is held for too long";
    ImpossibleGrant = "impossible-grant", "a lock is granted while another thread holds it";
    UnimplementedAnnotation = "unimplemented-annotation", "an annotation is not implemented";
}
