// says: data race on strtok's position
// says: use `strtok_r`, or hold one lock
// says: data race on the result of l64a
// never: l64a_r
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *parse(void *unused) {
    char line[] = "a b";
    int is_empty = !strtok(line, " ");
    return l64a(is_empty + 1);
}

int main(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, parse, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}
