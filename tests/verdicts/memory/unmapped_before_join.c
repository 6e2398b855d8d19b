// expect: data-race
// The kernel says that the page has been written, but that orders nothing.
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 1 << 20 };

static void *work(void *mapping) {
    ((volatile char *)mapping)[SIZE / 2] = 1; // HERE
    return NULL;
}

int main(void) {
    char *mapping = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, mapping);
    for (unsigned char resident = 0; !(resident & 1); usleep(1000))
        mincore(mapping + SIZE / 2, 1, &resident);
    munmap(mapping, SIZE); // HERE
    pthread_join(thread, NULL);
    return 0;
}
