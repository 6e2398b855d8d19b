// expect: data-race
// What is allowed of std::cout is not allowed of the program's own streams.
#include <sstream>
#include <thread>

std::ostringstream text;

int main() {
    std::thread other([] {
        text << "one" << 1; // HERE
    });
    text << "two" << 2; // HERE
    other.join();
}
