// expect: clean
// flags: -fopenmp
// An ordered region is the one way in which a loop's iterations are ordered.
#include <unistd.h>

int log_of[40], count;

int main(void) {
#pragma omp parallel for num_threads(4) schedule(dynamic) ordered
    for (int i = 0; i < 40; i++) {
        usleep(200);
#pragma omp ordered
        log_of[count++] = i;
    }
    return log_of[39] != 39;
}
