// expect: clean
// The standard library's locks, used rightly, nest in ways of their own.
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

static std::recursive_timed_mutex recursive;
static std::shared_timed_mutex table;
static std::timed_mutex timed[2];
static std::mutex plain;
static std::condition_variable_any any;
static std::condition_variable ended;
static int depth, timed_count, arrived, leaving;

static void work(int self) {
    for (int i = 0; i < 50; i++) {
        std::lock_guard outer(recursive);
        std::lock_guard inner(recursive);
        depth++;
    }
    {
        std::unique_lock first(timed[self % 2]);
        if (std::unique_lock second(timed[1 - self % 2], 1ms); second)
            timed_count++;
    }
    {
        std::unique_lock writer(table);
        arrived++;
        any.notify_all();
    }
    std::shared_lock reader(table);
    any.wait(reader, [] { return arrived == 4; });
    reader.unlock();

    auto own = std::make_unique<std::mutex[]>(2);
    std::lock_guard first(own[self % 2]), second(own[1 - self % 2]);
    std::unique_lock last(plain);
    leaving++;
    std::notify_all_at_thread_exit(ended, std::move(last));
}

int main() {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; i++)
        threads.emplace_back(work, i);
    std::unique_lock lock(plain);
    ended.wait(lock, [] { return leaving == 4; });
}
