// expect: data-race
// An annotated semaphore does not order what came after its post.
#include <pthread.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int semaphore;
volatile int payload;

static void *first(void *arg) {
    VALGRIND_HG_SEM_POST_PRE(&semaphore);
    payload = 1; // HERE
    turn = 1;
    return NULL;
}

static void second(void) {
    VALGRIND_HG_SEM_WAIT_POST(&semaphore);
    payload = 2; // HERE
    VALGRIND_HG_SEM_DESTROY_PRE(&semaphore);
}

int main(void) {
    VALGRIND_HG_DISABLE_CHECKING(&turn, sizeof turn);
    VALGRIND_HG_SEM_INIT_POST(&semaphore, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
