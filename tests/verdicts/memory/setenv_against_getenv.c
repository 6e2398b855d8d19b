// expect: data-race
// setenv may free the array that getenv is walking.
#include <pthread.h>
#include <stdlib.h>

static void *look_up(void *name) {
    return getenv(name) ? name : NULL; // HERE
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, look_up, "HOME");
    setenv("COLOUR", "green", 1); // HERE
    pthread_join(thread, NULL);
    return 0;
}
