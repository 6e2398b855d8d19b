// expect: clean
// Pieces that a pool or a custom allocator hands out again have no history.
#include <pthread.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int pool;
volatile long piece[2], block[2];

static void *first(void *arg) {
    VALGRIND_MEMPOOL_ALLOC(&pool, piece, sizeof piece);
    VALGRIND_MALLOCLIKE_BLOCK(block, sizeof block, 0, 0);
    piece[1] = block[1] = 1;
    VALGRIND_MEMPOOL_FREE(&pool, piece);
    VALGRIND_FREELIKE_BLOCK(block, 0);
    turn = 1;
    return NULL;
}

static void second(void) {
    VALGRIND_MEMPOOL_ALLOC(&pool, piece, 16);
    VALGRIND_MALLOCLIKE_BLOCK(block, 8, 0, 0);
    VALGRIND_RESIZEINPLACE_BLOCK(block, 8, 16, 0);
    piece[1] = block[1] = 2;
}

int main(void) {
    VALGRIND_HG_DISABLE_CHECKING(&turn, sizeof turn);
    VALGRIND_CREATE_MEMPOOL(&pool, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
