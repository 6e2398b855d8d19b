// expect: data-race
// needs: avx2
// flags: -mavx2
// A masked store touches an element that another thread writes.
#include <immintrin.h>
#include <pthread.h>

int cells[32];

static void *work(void *arg) {
    __m256i mask = _mm256_setr_epi32(-1, 0, -1, 0, 0, 0, 0, -1);
    _mm256_maskstore_epi32(cells, mask, _mm256_set1_epi32(7)); // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    cells[2] = 1; // HERE
    pthread_join(thread, NULL);
    return 0;
}
