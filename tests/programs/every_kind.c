// One finding of each kind that lets the program go on. With an argument, it then deadlocks or crashes.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int tally;
char *message;
pthread_mutex_t left = PTHREAD_MUTEX_INITIALIZER, right = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t spare = PTHREAD_MUTEX_INITIALIZER;

static void lock_both(pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_mutex_lock(first);
    pthread_mutex_lock(second);
    pthread_mutex_unlock(second);
    pthread_mutex_unlock(first);
}

static void *teller(void *unused) {
    pthread_setname_np(pthread_self(), "teller");
    lock_both(&left, &right);
    free(message);
    tally++;
    return NULL;
}

static void *auditor(void *unused) {
    pthread_setname_np(pthread_self(), "auditor");
    // Waits for the teller in a way that orders nothing.
    usleep(300000);
    tally = 0;
    char seen = message[32];
    lock_both(&right, &left);
    return (void *)(long)seen;
}

int main(int argc, char **argv) {
    message = calloc(64, 1);
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, teller, NULL);
    pthread_create(&threads[1], NULL, auditor, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    pthread_mutex_unlock(&spare);
    if (argc > 1 && strcmp(argv[1], "crash") == 0)
        abort();
    if (argc > 1)
        lock_both(&left, &left);
    return 0;
}
