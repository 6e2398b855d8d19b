// Two threads race on apples, and the C++ library starts both in one function of its own.
#include <thread>

int apples;

static void pick(int count) { apples += count; }

static void weigh(int count) { apples -= count; }

int main() {
    std::thread picker(pick, 2), weigher(weigh, 1);
    picker.join();
    weigher.join();
}
