// A forked child races and exits with 0, which its parent must see.
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "race.h"

int main(void) {
    pid_t child = fork();
    if (child == 0) {
        race();
        return 0;
    }
    printf("%d\n", child);
    int status;
    return waitpid(child, &status, 0) != child || status != 0;
}
