// expect: clean
// A fiber moves to another thread, with its data and an annotated lock.
#include <pthread.h>
#include <ucontext.h>
#include <sched.h>

#include "unsnarl.h"

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static ucontext_t fiber, homes[2];
static char stack[1 << 16];
static int lock;
volatile int state;

static void leave(int home) {
    unsnarl_fiber_switching(NULL);
    swapcontext(&fiber, &homes[home]);
}

static void enter(int home) {
    unsnarl_fiber_switching(&fiber);
    swapcontext(&homes[home], &fiber);
}

static void run(void) {
    unsnarl_lock_acquired(&lock, UNSNARL_EXCLUSIVE);
    state = 1;
    leave(0);
    state = 2;
    unsnarl_lock_releasing(&lock);
    leave(1);
}

static void *first(void *arg) {
    enter(0);
    turn = 1;
    return NULL;
}

static void second(void) {
    enter(1);
    unsnarl_fiber_destroyed(&fiber);
}

int main(void) {
    unsnarl_ignore_range(&turn, sizeof turn);
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&fiber, run, 0);
    unsnarl_ignore_range(&fiber, sizeof fiber);
    unsnarl_fiber_created(&fiber);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
