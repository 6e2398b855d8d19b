// A race whose threads and file have names full of markup, quotes, escapes and bytes that are not UTF-8.
#define _GNU_SOURCE
#include <pthread.h>

int total;
static void *add(void *name);

int main(void) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, add, "<img src=x>\"'&");
    pthread_create(&threads[1], NULL, add, "\x1b[2J\xff]]>{0}");
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return 0;
}

#line 1 "<img src=y> \"a&b\" \x1b[31m\xfe #?%.c"
static void *add(void *name) {
    pthread_setname_np(pthread_self(), name);
    total++;
    return NULL;
}
