// flags: -no-pie -mcmodel=medium
// A program at a fixed address whose data fills most of the lowest two gigabytes.
#include "common.h"

static volatile char large[1800u << 20];

int main(void) {
    large[sizeof large - 1] = 1;
    SHOW(large[0] + large[sizeof large - 1]);
}
