// Threads that take turns through pipes and semaphores never see a change in anyone's affinity.
#include "common.h"

enum { THREADS = 4, ROUNDS = 500, CONFINED = 2 };

static cpu_set_t wanted[THREADS];
static pthread_t threads[THREADS];
static pthread_barrier_t together;
static sem_t answered[THREADS];
static int pipes[THREADS][2];

static long wrong_masks(void) {
    long wrong = 0;
    for (int i = 0; i < THREADS; i++) {
        cpu_set_t mask;
        wrong += pthread_getaffinity_np(threads[i], sizeof mask, &mask) != 0 || !CPU_EQUAL(&mask, &wanted[i]);
    }
    return wrong;
}

static void *take_turns(void *argument) {
    long own = (long)argument, next = (own + 1) % THREADS, wrong = 0;
    pthread_barrier_wait(&together);
    for (int round = 0; round < ROUNDS; round++) {
        char token = 0;
        wrong += write(pipes[next][1], &token, 1) != 1;
        wrong += wrong_masks();
        wrong += read(pipes[own][0], &token, 1) != 1;
        wrong += wrong_masks();
        sem_post(&answered[next]);
        sem_wait(&answered[own]);
        wrong += wrong_masks() + !CPU_ISSET(sched_getcpu(), &wanted[own]);
    }
    pthread_barrier_wait(&together);
    return (void *)wrong;
}

int main(void) {
    pthread_barrier_init(&together, NULL, THREADS + 1);
    for (long i = 0; i < THREADS; i++) {
        sched_getaffinity(0, sizeof wanted[i], &wanted[i]);
        sem_init(&answered[i], 0, 0);
        EXPECT(pipe(pipes[i]) == 0);
        threads[i] = spawn(take_turns, (void *)i);
    }
    CPU_ZERO(&wanted[CONFINED]);
    CPU_SET(sched_getcpu(), &wanted[CONFINED]);
    EXPECT(pthread_setaffinity_np(threads[CONFINED], sizeof(cpu_set_t), &wanted[CONFINED]) == 0);
    pthread_barrier_wait(&together);
    pthread_barrier_wait(&together);
    for (int i = 0; i < THREADS; i++)
        EXPECT(join(threads[i]) == 0);

    cpu_set_t own;
    EXPECT(sched_getaffinity(0, sizeof own, &own) == 0 && CPU_EQUAL(&own, &wanted[0]));
}
