// expect: clean
// Wiping the history of an object leaves its lock held, and still ordering other data.
#include <pthread.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static struct {
    pthread_mutex_t lock;
    int field;
} object = {PTHREAD_MUTEX_INITIALIZER};
volatile int outside;

static void *first(void *arg) {
    pthread_mutex_lock(&object.lock);
    VALGRIND_HG_CLEAN_MEMORY(&object, sizeof object);
    outside++;
    pthread_mutex_unlock(&object.lock);
    turn = 1;
    return NULL;
}

static void second(void) {
    VALGRIND_HG_CLEAN_MEMORY(&object, sizeof object);
    pthread_mutex_lock(&object.lock);
    outside++;
    pthread_mutex_unlock(&object.lock);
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
