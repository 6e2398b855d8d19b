// says: data race on `counts[2]`
// says: in `main::{lambda}` (lambda_vector.cpp:14)
// never: operator()
#include <thread>
#include <vector>

volatile int bucket = 2;

int main() {
    std::vector<long> counts(8);
    auto count = [&counts] {
        int index = bucket;

        counts[index]++;
    };
    std::thread first(count), second(count);
    first.join();
    second.join();
}
