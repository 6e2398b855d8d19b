// expect: clean
// needs: avx512f
// flags: -mavx512f
// A scatter passes by an element that another thread writes.
#include <immintrin.h>
#include <pthread.h>

int cells[32];

static void *work(void *arg) {
    __m512i where = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    _mm512_mask_i32scatter_epi32(cells, 0xbfff, where, where, 4);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    cells[28] = 1;
    pthread_join(thread, NULL);
    return 0;
}
