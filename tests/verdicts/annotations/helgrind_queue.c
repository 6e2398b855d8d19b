// expect: clean
// The queue macros name no queue, and still order a hand-off.
#include <pthread.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

volatile int payload;

static void *first(void *arg) {
    payload = 1;
    ANNOTATE_PCQ_PUT(&turn);
    turn = 1;
    return NULL;
}

static void second(void) {
    ANNOTATE_PCQ_GET(&turn);
    payload = 2;
}

int main(void) {
    VALGRIND_HG_DISABLE_CHECKING(&turn, sizeof turn);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
