// expect: lock-order
// Annotated mutexes are taken in both orders.
#include <pthread.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int a, b;
int count;

static void *first(void *arg) {
    VALGRIND_HG_MUTEX_LOCK_PRE(&a, 0);
    VALGRIND_HG_MUTEX_LOCK_POST(&a);
    VALGRIND_HG_MUTEX_LOCK_PRE(&b, 0);
    VALGRIND_HG_MUTEX_LOCK_POST(&b); // HERE
    count++;
    VALGRIND_HG_MUTEX_UNLOCK_PRE(&b);
    VALGRIND_HG_MUTEX_UNLOCK_POST(&b);
    VALGRIND_HG_MUTEX_UNLOCK_PRE(&a);
    VALGRIND_HG_MUTEX_UNLOCK_POST(&a);
    turn = 1;
    return NULL;
}

static void second(void) {
    VALGRIND_HG_MUTEX_LOCK_PRE(&b, 0);
    VALGRIND_HG_MUTEX_LOCK_POST(&b);
    VALGRIND_HG_MUTEX_LOCK_PRE(&a, 0);
    VALGRIND_HG_MUTEX_LOCK_POST(&a); // HERE
    count++;
    VALGRIND_HG_MUTEX_UNLOCK_PRE(&a);
    VALGRIND_HG_MUTEX_UNLOCK_POST(&a);
    VALGRIND_HG_MUTEX_UNLOCK_PRE(&b);
    VALGRIND_HG_MUTEX_UNLOCK_POST(&b);
}

int main(void) {
    VALGRIND_HG_DISABLE_CHECKING(&turn, sizeof turn);
    VALGRIND_HG_MUTEX_INIT_POST(&a, 0);
    VALGRIND_HG_MUTEX_INIT_POST(&b, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
