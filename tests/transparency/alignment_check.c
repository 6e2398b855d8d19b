// Generated code that sets the alignment-check flag, as a JVM's probe of the processor does.
#include "common.h"

static void on_bus_error(int number, siginfo_t *info, void *context) {
    asm volatile("pushf; andq $~0x40000, (%rsp); popf");
    EXPECT(info->si_code == BUS_ADRALN);
    EXPECT(REG(context, EFL) & 0x40000);
    _exit(0);
}

int main(void) {
    static const char probe[] = "\x9c\x48\x81\x0c\x24\x00\x00\x04\x00\x9d" // set the flag
                                "\xeb\x00\x9c\x58"                         // jump; read the flags
                                "\x9c\x48\x81\x24\x24\xff\xff\xfb\xff\x9d" // clear it
                                "\xc3";
    char *code = map_pages(1, PROT_RWX);
    for (int shift = 0; shift < 8; shift++) {
        memcpy(code + shift, probe, sizeof probe);
        EXPECT(call_code(code + shift) & 0x40000);
    }
    on_signal(SIGBUS, on_bus_error, 0);
    asm volatile("pushf; orq $0x40000, (%%rsp); popf; mov 1(%0), %%eax" : : "r"(code) : "rax", "memory");
    puts("WRONG: no fault");
}
