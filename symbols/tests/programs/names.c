struct entry { long key; int hits; unsigned dirty : 1; union { int a; float b; } either; };
struct { int size; struct entry entries[8]; } cache;
short grid[3][5];
volatile int sink;

static inline __attribute__((always_inline)) void inner(void) {
    sink = 1;
}

__attribute__((noinline)) void outer(void) {
    inner();
}

int *count(void) {
    static int calls[4];
    return calls;
}

__attribute__((cold, noreturn)) void abort(void);
int puts(const char *);
__attribute__((cold)) void perror(const char *);

int split(char **argv) {
    char buffer[64] = "";
    if (puts(buffer) < 0) {
        perror(argv[0]);
        abort();
    }
    outer();
    puts(buffer);
    return 0;
}

int main(void) { return 0; }
