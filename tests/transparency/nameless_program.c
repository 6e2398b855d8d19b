// A program that was started from a memfd finds itself in /proc/self/exe, and inherits no descriptor.
#include "common.h"
#include <sys/sendfile.h>

static int copy_of_self(void) {
    int copy = memfd_create("copy", MFD_CLOEXEC), self = open("/proc/self/exe", O_RDONLY);
    must(self >= 0, "open");
    while (sendfile(copy, self, NULL, 1 << 20) > 0)
        continue;
    close(self);
    return copy;
}

int main(int argc, char **argv) {
    char link[100] = "";
    if (argc > 1 && readlink("/proc/self/exe", link, sizeof link - 1) > 0)
        puts(link);
    int open_files = 0;
    for (int descriptor = 0; descriptor < 2000; descriptor++)
        open_files += fcntl(descriptor, F_GETFD) >= 0;
    SHOW(open_files);
    if (argc == 1)
        fexecve(copy_of_self(), (char *[]){"copy", "2", NULL}, environ);
    if (argc == 2)
        execl("/proc/self/exe", "again", "2", "3", NULL);
    if (argc == 3)
        fexecve(copy_of_self(), (char *[]){"last", "2", "3", "4", NULL}, environ);
    EXPECT(argc == 4);
}
