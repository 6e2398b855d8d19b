// expect: clean
// Two processes of two threads each share a mutex, a condition, a barrier and a named semaphore.
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_barrier_t barrier;
    int count;
} *shared;
static sem_t *turn;
static int slots[2], turns;

static void *work(void *second) {
    slots[second != NULL] = 1;
    pthread_barrier_wait(&shared->barrier);
    int other = slots[second == NULL];
    sem_wait(turn);
    turns += other;
    sem_post(turn);
    pthread_mutex_lock(&shared->lock);
    shared->count++;
    pthread_cond_broadcast(&shared->changed);
    while (shared->count < 4)
        pthread_cond_wait(&shared->changed, &shared->lock);
    pthread_mutex_unlock(&shared->lock);
    return NULL;
}

int main(void) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t of_lock;
    pthread_mutexattr_init(&of_lock);
    pthread_mutexattr_setpshared(&of_lock, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&shared->lock, &of_lock);
    pthread_condattr_t of_condition;
    pthread_condattr_init(&of_condition);
    pthread_condattr_setpshared(&of_condition, PTHREAD_PROCESS_SHARED);
    pthread_cond_init(&shared->changed, &of_condition);
    pthread_barrierattr_t of_barrier;
    pthread_barrierattr_init(&of_barrier);
    pthread_barrierattr_setpshared(&of_barrier, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &of_barrier, 4);
    char name[64];
    snprintf(name, sizeof name, "/unsnarl-test-%d", getpid());
    turn = sem_open(name, O_CREAT | O_EXCL, 0600, 1);
    sem_unlink(name);

    pid_t pid = fork();
    pthread_t thread;
    pthread_create(&thread, NULL, work, slots);
    work(NULL);
    pthread_join(thread, NULL);
    int status = 0;
    if (pid != 0)
        waitpid(pid, &status, 0);
    return status != 0 || turns != 2;
}
