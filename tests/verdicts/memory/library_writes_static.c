// expect: data-race
// The C library's own statics are its business, but not a static of the program's that it writes.
#include <pthread.h>
#include <time.h>

static struct tm parts;

static void *work(void *arg) {
    time_t when = 86400;
    gmtime_r(&when, &parts); // HERE
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return parts.tm_year != 70;
}
