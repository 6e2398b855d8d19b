// expect: clean
// A child may unlock, initialise or overwrite what was held at the fork, and destroy what was waited on.
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t unlocked = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t initialised = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t overwritten = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t of_waiter = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t of_holder = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int done;

static void *waiter(void *arg) {
    pthread_mutex_lock(&of_holder);
    pthread_mutex_lock(&of_waiter);
    while (!done)
        pthread_cond_wait(&changed, &of_waiter);
    pthread_mutex_unlock(&of_waiter);
    pthread_mutex_unlock(&of_holder);
    return NULL;
}

static void *use_all(void *arg) {
    pthread_mutex_t *all[] = {&unlocked, &initialised, &overwritten, &of_holder};
    for (int i = 0; i < 4; i++) {
        pthread_mutex_lock(all[i]);
        pthread_mutex_unlock(all[i]);
    }
    return NULL;
}

static void child(void) {
    pthread_mutex_unlock(&unlocked);
    pthread_mutex_init(&initialised, NULL);
    overwritten = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_init(&of_holder, NULL);
    pthread_cond_init(&changed, NULL);
    use_all(NULL);
    pthread_mutex_destroy(&overwritten);
    pthread_cond_destroy(&changed);
    _exit(0);
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, waiter, NULL);
    usleep(100000);
    pthread_mutex_lock(&unlocked);
    pthread_mutex_lock(&initialised);
    pthread_mutex_lock(&overwritten);
    pid_t pid = fork();
    if (pid == 0)
        child();
    int status;
    waitpid(pid, &status, 0);
    pthread_mutex_unlock(&overwritten);
    pthread_mutex_unlock(&initialised);
    pthread_mutex_unlock(&unlocked);
    pthread_mutex_lock(&of_waiter);
    done = 1;
    pthread_mutex_unlock(&of_waiter);
    pthread_cond_signal(&changed);
    pthread_join(thread, NULL);
    return status != 0;
}
