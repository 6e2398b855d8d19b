// All 32 zmm registers and the k registers survive slow checks, atomics, hooked functions and the
// report of a race.
// flags: -Wl,-z,now
#define EACH_ZMM ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
#define EACH_K ".irp n, 0,1,2,3,4,5,6,7\n"
#define LOAD_STATE                                          \
    EACH_ZMM "vmovdqu64 64 * \\n(%rdi), %zmm\\n\n.endr\n" \
    EACH_K "kmovq 2048 + 8 * \\n(%rdi), %k\\n\n.endr\n"
#define STORE_STATE                                         \
    EACH_ZMM "vmovdqu64 %zmm\\n, 64 * \\n(%rsi)\n.endr\n" \
    EACH_K "kmovq %k\\n, 2048 + 8 * \\n(%rsi)\n.endr\n"
#define STATE_SIZE (32 * 64 + 8 * 8)
#include "vectors_across_events.h"

int main(void) {
    require(__builtin_cpu_supports("avx512bw"));
    EXPECT(sum_over_threads(THREADS, count_damage) == 0);
}
