// All 16 ymm registers survive slow checks, atomics, hooked functions and the report of a race.
// flags: -Wl,-z,now
#define EACH ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
#define LOAD_STATE EACH "vmovdqu 32 * \\n(%rdi), %ymm\\n\n.endr\n"
#define STORE_STATE EACH "vmovdqu %ymm\\n, 32 * \\n(%rsi)\n.endr\n"
#define STATE_SIZE (16 * 32)
#include "vectors_across_events.h"

int main(void) {
    require(__builtin_cpu_supports("avx"));
    EXPECT(sum_over_threads(THREADS, count_damage) == 0);
}
