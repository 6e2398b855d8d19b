// Races if its argument is `racy`, then says whether it saw any trace of another process.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

struct { long count, sum; } tally;
static volatile sig_atomic_t signals;

static void on_child(int number) { signals += number; }

__attribute__((noinline)) void *add(void *unused) {
    tally.sum += 7;
    return unused;
}

int main(int argc, char **argv) {
    int racy = argc > 1 && strcmp(argv[1], "racy") == 0;
    // As a server that sets its title does.
    for (char **entry = environ; *entry; entry++) memset(*entry, 0, strlen(*entry));
    signal(SIGCHLD, on_child);
    int lowest = dup(0);
    close(lowest);

    pthread_t adder;
    pthread_create(&adder, NULL, add, NULL);
    if (racy) add(NULL);
    pthread_join(adder, NULL);

    int childless = waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD;
    printf("%s child, %s signal, %s descriptor\n", childless ? "no" : "a", signals ? "a" : "no",
           dup(0) == lowest ? "no" : "a");
}
