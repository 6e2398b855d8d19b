// One cause. Thread 2 meets it through `second` only after both have been seen in it, and then 300 more
// threads meet it.
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CROWD = 300 };
int total, turn;

static void add(void) { total++; }
static void first(void) { add(); }
static void second(void) { add(); }

// The turn is a file's offset, so that taking turns orders nothing.
static void in_turn(int own, void (*step)(void)) {
    while (lseek(turn, 0, SEEK_CUR) != own)
        usleep(1000);
    step();
    lseek(turn, 1, SEEK_CUR);
}

static void *work(void *argument) {
    int own = (long)argument;
    in_turn(own < 3 ? own : own + 2, own == 2 ? second : first);
    if (own < 2)
        in_turn(3 + own, own == 0 ? second : first);
    return NULL;
}

int main(void) {
    turn = memfd_create("turn", 0);
    pthread_t threads[3 + CROWD];
    for (long i = 0; i < 3 + CROWD; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < 3 + CROWD; i++)
        pthread_join(threads[i], NULL);
}
