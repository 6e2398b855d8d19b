// Hangs in ways that cannot be proved. The first argument chooses one.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ready = PTHREAD_COND_INITIALIZER;
static sem_t started;
static sigset_t all;
static int ending_signal;

static void *spin(void *arg) {
    pthread_mutex_lock(&ledger);
    sem_post(&started);
    for (;;)
        ;
}

static void *want_ledger(void *arg) {
    pthread_mutex_lock(&ledger);
    return NULL;
}

static void *wait_a_day(void *arg) {
    struct timespec tomorrow = {time(NULL) + 86400};
    pthread_mutex_lock(&queue);
    for (;;)
        pthread_cond_timedwait(&ready, &queue, &tomorrow);
}

static void *read_nothing(void *arg) {
    int ends[2];
    struct itimerspec soon = {.it_value.tv_sec = 1};
    timer_t timer;
    if (ending_signal && timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = ending_signal}, &timer) == 0)
        timer_settime(timer, 0, &soon, NULL);
    if (pipe(ends) == 0)
        read(ends[0], &ends[1], 1);
    return NULL;
}

static void threads(void) {
    pthread_t spinner, other;
    sem_init(&started, 0, 0);
    pthread_create(&spinner, NULL, spin, NULL);
    sem_wait(&started);
    pthread_create(&other, NULL, want_ledger, NULL);
    pthread_create(&other, NULL, wait_a_day, NULL);
    pthread_create(&other, NULL, read_nothing, NULL);
    pthread_join(spinner, NULL);
}

// Prints whatever it can see of timers, and deletes them.
static void meddle(void) {
    FILE *timers = fopen("/proc/self/timers", "r");
    for (int c; timers && (c = fgetc(timers)) != EOF;)
        putchar(c);
    for (int id = 0; id < 8; id++)
        if (syscall(SYS_timer_delete, id) == 0 || errno != EINVAL)
            printf("timer %d\n", id);
    fflush(stdout);
    alarm(0);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_IGN);
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    struct signalfd_siginfo info;
    struct epoll_event event;
    ending_signal = argc > 2 ? atoi(argv[2]) : 0;
    sigfillset(&all);
    if (ending_signal)
        signal(ending_signal, SIG_DFL); // A shell's background job starts with SIGQUIT ignored.
    else
        sigprocmask(SIG_BLOCK, &all, NULL);
#define WAY(name) if (strcmp(way, name) == 0)
    WAY("threads") threads();
    WAY("raise") raise(ending_signal);
    WAY("fork") fork() == 0 ? threads() : (void)pause();
    WAY("sigsuspend") sigsuspend(&all);
    WAY("sigwaitinfo") sigwaitinfo(&all, NULL);
    WAY("signalfd") read(signalfd(-1, &all, 0), &info, sizeof info);
    WAY("ppoll") ppoll(NULL, 0, NULL, &all);
    WAY("pselect") pselect(0, NULL, NULL, NULL, NULL, &all);
    WAY("epoll_pwait") epoll_pwait(epoll_create1(0), &event, 1, -1, &all);
    WAY("meddle") meddle(), sleep(1000);
    WAY("lost-wake-up") pthread_mutex_lock(&queue), pthread_cond_wait(&ready, &queue);
    puts("woke");
    return 0;
}
