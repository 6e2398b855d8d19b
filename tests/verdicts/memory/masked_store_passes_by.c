// expect: clean
// needs: avx2
// flags: -mavx2
// A masked store passes by an element that another thread writes.
#include <immintrin.h>
#include <pthread.h>

int cells[32];

static void *work(void *arg) {
    __m256i mask = _mm256_setr_epi32(-1, 0, -1, 0, 0, 0, 0, -1);
    _mm256_maskstore_epi32(cells, mask, _mm256_set1_epi32(7));
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    cells[3] = 1;
    pthread_join(thread, NULL);
    return 0;
}
