// expect: data-race
// flags: -fopenmp
// The runtime is excused its own accesses, but not the tasks that it runs.
#include <string.h>
#include <unistd.h>

char text[64];
volatile unsigned long length = sizeof text;

int main(void) {
#pragma omp parallel num_threads(4)
#pragma omp single
    for (int i = 0; i < 2; i++) {
#pragma omp task
        {
            usleep(50000);
            memset(text, 'a' + i, length); // HERE
            usleep(50000);
        }
    }
    return 0;
}
