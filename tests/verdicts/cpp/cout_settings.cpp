// expect: data-race
// Threads may write to std::cout at once, but not change its settings.
#include <iostream>
#include <thread>

int main() {
    std::thread other([] {
        std::cout.precision(3); // HERE
    });
    std::cout.precision(5); // HERE
    other.join();
}
