// The race that each program plants when it is given an argument: a plain store against a plain load.
#pragma once
#include <unistd.h>

static long planted_shared, planted_seen;

// The pauses keep both tasks running at once, so that the library's queues cannot order them.
__attribute__((noinline)) static void planted_store(void) {
    usleep(100000);
    planted_shared = 7;
    usleep(100000);
}

__attribute__((noinline)) static long planted_load(void) {
    usleep(100000);
    *(volatile long *)&planted_seen = planted_shared;
    usleep(100000);
    return planted_seen;
}
