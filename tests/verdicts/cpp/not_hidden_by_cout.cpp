// expect: data-race
// Output to std::cout touches the stream and the locale's caches, and must order nothing.
#include <iostream>
#include <thread>
#include <unistd.h>

int total;

int main() {
    std::thread other([] {
        total = 1; // HERE
        std::cout << "one " << 1 << std::endl;
    });
    usleep(20000);
    std::cout << "two " << 2 << std::endl;
    std::cout << total << std::endl; // HERE
    other.join();
}
