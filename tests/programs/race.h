// One data race, for programs that differ in where and when they run it.
#pragma once
#include <pthread.h>

int counter;

static void *increment(void *unused) {
    counter++; // HERE
    return NULL;
}

static void race(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, increment, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}
