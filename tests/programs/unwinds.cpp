// Two writes with an unwinding after the first and before the second. Takes `throw` or `backtrace`.
#include <execinfo.h>
#include <string>
#include <thread>

volatile int shared;

static void unwind(bool throws) {
    void *frames[8];
    try {
        throws ? throw 1 : backtrace(frames, 8);
    } catch (int) {
    }
}

int main(int, char **argv) {
    bool throws = std::string(argv[1]) == "throw";
    std::thread first([=] {
        shared = 1;
        unwind(throws);
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    unwind(throws);
    shared = 2;
    first.join();
}
