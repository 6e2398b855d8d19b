// These programs go round often enough to be checked in runs, or under leases. They take turns through a
// file, which orders nothing.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static int turns;

__attribute__((constructor)) static void open_turns(void) { turns = fileno(tmpfile()); }

static void begin_turn(long turn) {
    if (ftruncate(turns, turn) != 0)
        _exit(1);
}

static void await_turn(long turn) {
    while (lseek(turns, 0, SEEK_END) < turn)
        usleep(1000);
}

static pthread_t start(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    return thread;
}
