// says: elsewhere this is guarded by `queue.lock`
// says: #1 spin_lock at
// never: unsnarl_request_
#include <pthread.h>

#include "../../annotate/include/unsnarl.h"

struct spin { int taken; };
struct { int length; struct spin lock; } queue;

static void spin_lock(struct spin *spin) {
    while (__atomic_exchange_n(&spin->taken, 1, __ATOMIC_ACQUIRE)) {}
    unsnarl_lock_acquired(spin, UNSNARL_EXCLUSIVE);
}

static void spin_unlock(struct spin *spin) {
    unsnarl_lock_releasing(spin);
    __atomic_store_n(&spin->taken, 0, __ATOMIC_RELEASE);
}

static void *push(void *unused) {
    spin_lock(&queue.lock);
    queue.length++;
    spin_unlock(&queue.lock);
    return unused;
}

int main(void) {
    pthread_t pusher;
    pthread_create(&pusher, NULL, push, NULL);
    queue.length = 0;
    pthread_join(pusher, NULL);
}
