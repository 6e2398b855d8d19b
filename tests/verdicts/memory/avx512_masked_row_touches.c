// expect: data-race
// needs: avx512f
// flags: -mavx512f
// An AVX-512 masked load of elements in a row touches one that another thread writes.
#include <immintrin.h>
#include <pthread.h>

int cells[32];

static void *work(void *arg) {
    asm volatile("kmovw %1, %%k1; vpaddd (%0), %%zmm0, %%zmm0%{%%k1%}" : : "r"(cells), "r"(0x0e00) : "xmm0", "k1", "memory"); // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    cells[10] = 1; // HERE
    pthread_join(thread, NULL);
    return 0;
}
