// expect: clean
// Annotated locks die with their memory, so new ones there may nest the other way.
#include <pthread.h>
#include <stdlib.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int *volatile locks;

static void nest(int outer) {
    ANNOTATE_RWLOCK_ACQUIRED(&locks[outer], 1);
    ANNOTATE_RWLOCK_ACQUIRED(&locks[!outer], 1);
    ANNOTATE_RWLOCK_RELEASED(&locks[!outer], 1);
    ANNOTATE_RWLOCK_RELEASED(&locks[outer], 1);
}

static void *first(void *arg) {
    nest(0);
    ANNOTATE_HAPPENS_BEFORE(&turn);
    turn = 1;
    return NULL;
}

static void second(void) {
    ANNOTATE_HAPPENS_AFTER(&turn);
    free(locks);
    locks = malloc(2 * sizeof *locks);
    nest(1);
}

int main(void) {
    VALGRIND_HG_DISABLE_CHECKING(&turn, sizeof turn);
    locks = malloc(2 * sizeof *locks);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
