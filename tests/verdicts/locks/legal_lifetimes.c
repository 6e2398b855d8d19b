// expect: clean
// Objects are destroyed as early as POSIX allows, and their memory is put to other uses.
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static union {
    pthread_mutex_t mutex;
    pthread_rwlock_t rwlock;
    pthread_cond_t condition;
} reused;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static pthread_spinlock_t spins[2];
static sem_t semaphore;
static int ready, result;

static void reuse(void) {
    reused.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&reused.mutex);
    pthread_mutex_unlock(&reused.mutex);
    reused.rwlock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    pthread_rwlock_rdlock(&reused.rwlock);
    pthread_rwlock_rdlock(&reused.rwlock);
    pthread_rwlock_unlock(&reused.rwlock);
    pthread_rwlock_unlock(&reused.rwlock);
    pthread_mutex_init(&reused.mutex, NULL);
    pthread_mutex_init(&reused.mutex, NULL);
    pthread_mutex_destroy(&reused.mutex);
    reused.condition = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

static void nest_new_spin_locks(int first) {
    pthread_spin_init(&spins[0], 0);
    pthread_spin_init(&spins[1], 0);
    pthread_spin_lock(&spins[first]);
    pthread_spin_lock(&spins[!first]);
    pthread_spin_unlock(&spins[0]);
    pthread_spin_unlock(&spins[1]);
}

static void *work(void *arg) {
    nest_new_spin_locks(0);
    pthread_mutex_lock(&lock);
    while (!ready)
        pthread_cond_wait(&reused.condition, &lock);
    pthread_mutex_unlock(&lock);
    pthread_barrier_wait(&barrier);
    result = 1;
    sem_post(&semaphore);
    return NULL;
}

int main(void) {
    reuse();
    pthread_barrier_init(&barrier, NULL, 2);
    sem_init(&semaphore, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    usleep(100000);
    pthread_mutex_lock(&lock);
    ready = 1;
    pthread_cond_broadcast(&reused.condition);
    pthread_mutex_unlock(&lock);
    pthread_cond_destroy(&reused.condition);
    pthread_barrier_wait(&barrier);
    pthread_barrier_destroy(&barrier);
    nest_new_spin_locks(1);
    for (int posts = 0; posts == 0; usleep(1000))
        sem_getvalue(&semaphore, &posts);
    result--;
    pthread_join(thread, NULL);
    sem_destroy(&semaphore);
    reuse();
    pthread_mutex_lock(&lock);
    return result;
}
