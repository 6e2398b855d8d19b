// Usage: ends racy|clean STATUS. Prints its pid, and ends with STATUS, or by the signal -STATUS.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "race.h"

int main(int argc, char **argv) {
    printf("%d\n", getpid());
    fflush(stdout);
    // Report files are relative to where unsnarl started, wherever the program goes.
    if (argc < 3 || chdir("..") != 0)
        return 1;
    if (strcmp(argv[1], "racy") == 0)
        race();
    int status = atoi(argv[2]);
    if (status < 0)
        raise(-status);
    return status;
}
