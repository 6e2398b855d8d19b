// expect: clean
// needs: avx2
// flags: -mavx2
// A gather passes by an element that another thread writes.
#include <immintrin.h>
#include <pthread.h>

int cells[32];
volatile __m256i sink;

static void *work(void *arg) {
    __m256i where = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    __m256i mask = _mm256_setr_epi32(-1, -1, 0, -1, -1, -1, -1, -1);
    sink = _mm256_mask_i32gather_epi32(where, cells, where, mask, 4);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    cells[8] = 1;
    pthread_join(thread, NULL);
    return 0;
}
