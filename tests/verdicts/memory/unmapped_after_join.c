// expect: clean
// A mapping goes after the thread that used it has been joined.
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 1 << 20 };

static void *work(void *mapping) {
    ((volatile char *)mapping)[SIZE / 2] = 1;
    return NULL;
}

int main(void) {
    char *mapping = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, mapping);
    pthread_join(thread, NULL);
    munmap(mapping, SIZE);
    return 0;
}
