// says: deadlock: thread 2 waits for `queue.mutex`, which it already holds
// says: thread 2 waits for itself; unlock `queue.mutex` first
#include <mutex>
#include <thread>

struct Queue {
    std::mutex mutex;
    int length = 0;

    int size() {
        std::lock_guard<std::mutex> guard(mutex);
        return length;
    }

    void push() {
        std::lock_guard<std::mutex> guard(mutex);
        length += size() < 4;
    }
} queue;

int main() {
    std::thread([] { queue.push(); }).join();
}
