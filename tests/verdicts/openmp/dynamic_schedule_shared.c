// expect: data-race
// flags: -fopenmp
// Taking the next iteration is an atomic operation, which must not order the iterations.
#include <unistd.h>

int value, seen;

int main(void) {
#pragma omp parallel for num_threads(2) schedule(dynamic)
    for (int i = 0; i < 5; i++) {
        // One thread is held in iteration 0, and the other then in 2, so that 1 and 3 have different threads.
        if (i == 0)
            usleep(100000);
        if (i == 1)
            value = 1; // HERE
        if (i == 2)
            usleep(300000);
        if (i == 3)
            seen = value; // HERE
    }
    return 0;
}
