// expect: clean
// Compiling a pattern fills the caches of the locale that all threads share.
#include <regex>
#include <thread>

int main() {
    auto work = [] { std::regex_match("abc12", std::regex("[a-c]+\\d{2}")); };
    std::thread other(work);
    work();
    other.join();
}
