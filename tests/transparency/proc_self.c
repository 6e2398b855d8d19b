// The descriptors and mappings in /proc/self are the program's, and code can be patched through it.
#include "common.h"
#include <dirent.h>
#include <sys/stat.h>

static void *nothing(void *unused) {
    return NULL;
}

static void list(const char *path) {
    DIR *folder = opendir(path);
    for (struct dirent *entry; (entry = readdir(folder));)
        printf("%s/%s\n", path, entry->d_name);
    closedir(folder);
}

int main(void) {
    join(spawn(nothing, NULL));
    list("/proc/self/fd");
    list("/proc/self/fdinfo");
    struct stat status;
    int open_files = 0;
    for (int descriptor = 0; descriptor < 2000; descriptor++)
        open_files += fstat(descriptor, &status) == 0;
    SHOW(open_files);

    char *block = malloc(100), line[512];
    unsigned long total = 0, start, end;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps) && sscanf(line, "%lx-%lx", &start, &end) == 2) {
        total += end - start;
        if (strstr(line, "rwx") || strstr(line, "unsnarl\n"))
            printf("WRONG: %s", line);
        if (start <= (uintptr_t)block && (uintptr_t)block < end)
            EXPECT(strstr(line, " [heap]\n"));
        if (start <= (uintptr_t)line && (uintptr_t)line < end)
            EXPECT(strstr(line, " [stack]\n"));
    }
    EXPECT(total < 256 << 20);

    char *code = map_pages(1, PROT_RW), patch[6];
    emit_return(code, 1);
    mprotect(code, PAGE, PROT_RX);
    SHOW(call_code(code));
    int memory = open("/proc/self/mem", O_RDWR);
    emit_return(patch, 2);
    pwrite(memory, patch, sizeof patch, (off_t)code);
    SHOW(call_code(code));
    emit_return(patch, 3);
    lseek(memory, (off_t)code, SEEK_SET);
    write(memory, patch, sizeof patch);
    SHOW(call_code(code));
}
