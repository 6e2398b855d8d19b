// Annotations that are calls, defined as programs do when they are built without a sanitizer.
#define STUB __attribute__((weak, noinline))
#define AT __FILE__, __LINE__

STUB void AnnotateHappensBefore(const char *file, int line, const volatile void *tag) {}
STUB void AnnotateHappensAfter(const char *file, int line, const volatile void *tag) {}
STUB void AnnotateRWLockAcquired(const char *file, int line, const volatile void *lock, long is_write) {}
STUB void AnnotateRWLockReleased(const char *file, int line, const volatile void *lock, long is_write) {}
STUB void AnnotateBenignRaceSized(const char *file, int line, const volatile void *start, long size, const char *why) {}
STUB void AnnotateIgnoreWritesBegin(const char *file, int line) {}
STUB void AnnotateIgnoreWritesEnd(const char *file, int line) {}
STUB void AnnotateNewMemory(const char *file, int line, const volatile void *start, long size) {}

enum { READ_LOCK = 1 << 3, TRY_LOCK = 1 << 4, TRY_FAILED = 1 << 5, RECURSIVE_LOCK = 1 << 6, RECURSIVE_UNLOCK = 1 << 7 };

STUB void __tsan_acquire(void *tag) {}
STUB void __tsan_release(void *tag) {}
STUB void __tsan_mutex_pre_lock(void *mutex, unsigned flags) {}
STUB void __tsan_mutex_post_lock(void *mutex, unsigned flags, int levels) {}
STUB int __tsan_mutex_pre_unlock(void *mutex, unsigned flags) { return 0; }
STUB void __tsan_mutex_post_unlock(void *mutex, unsigned flags) {}
