// A server races after it has become another user, if it can, and has closed what it did not open.
#define _GNU_SOURCE
#include <stdio.h>
#include <unistd.h>

#include "race.h"

int main(void) {
    if (geteuid() == 0 && setuid(65534) != 0)
        perror("setuid");
    closefrom(3);
    printf("%d\n", getpid());
    race();
    return 0;
}
