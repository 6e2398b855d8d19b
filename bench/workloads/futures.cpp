// Values a book of options on binomial trees. The main thread submits one small task for each
// option to a pool, and collects the prices from futures.
//
// bench: stresses = "std::function, packaged_task and future; many small tasks"
// bench: group = "varied"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <queue>
#include <random>
#include <thread>
#include <vector>

constexpr int kThreads = 4;
constexpr int kOptions = 500;
constexpr int kScenarios = 40;
constexpr int kSteps = 64;

class Executor {
public:
    Executor() {
        for (int i = 0; i < kThreads; i++)
            threads_.emplace_back([this] {
                while (auto task = take())
                    task();
            });
    }

    ~Executor() {
        for (int i = 0; i < kThreads; i++)
            post(nullptr);
        for (auto &thread : threads_)
            thread.join();
    }

    template <typename Function> auto submit(Function function) {
        auto task = std::make_shared<std::packaged_task<decltype(function())()>>(std::move(function));
        auto future = task->get_future();
        post([task] { (*task)(); });
        return future;
    }

private:
    void post(std::function<void()> task) {
        {
            std::lock_guard lock(mutex_);
            tasks_.push(std::move(task));
        }
        ready_.notify_one();
    }

    std::function<void()> take() {
        std::unique_lock lock(mutex_);
        ready_.wait(lock, [this] { return !tasks_.empty(); });
        auto task = std::move(tasks_.front());
        tasks_.pop();
        return task;
    }

    std::mutex mutex_;
    std::condition_variable ready_;
    std::queue<std::function<void()>> tasks_;
    std::vector<std::thread> threads_;
};

struct Option {
    double strike, years;
};

struct Market {
    double spot, rate, volatility;
};

static double american_put(const Option &option, const Market &market) {
    double step = option.years / kSteps, up = std::exp(market.volatility * std::sqrt(step));
    double growth = std::exp(market.rate * step), chance = (growth - 1 / up) / (up - 1 / up);
    std::vector<double> spots(kSteps + 1), values(kSteps + 1);
    for (int i = 0; i <= kSteps; i++) {
        spots[i] = market.spot * std::pow(up, 2 * i - kSteps);
        values[i] = std::max(option.strike - spots[i], 0.0);
    }
    for (int level = kSteps; level > 0; level--) {
        for (int i = 0; i < level; i++) {
            spots[i] *= up;
            double held = (chance * values[i + 1] + (1 - chance) * values[i]) / growth;
            values[i] = std::max(held, option.strike - spots[i]);
        }
    }
    return values[0];
}

int main(int argc, char **argv) {
    int scenarios = kScenarios * (argc > 1 ? std::atoi(argv[1]) : 1);
    std::minstd_rand random(1);
    std::vector<Option> book;
    for (int i = 0; i < kOptions; i++)
        book.push_back({80.0 + random() % 40, 0.25 * (1 + random() % 8)});

    Executor executor;
    double total = 0;
    for (int scenario = 0; scenario < scenarios; scenario++) {
        Market market{90.0 + random() % 20, 0.03, 0.1 + 0.01 * (random() % 30)};
        std::vector<std::future<double>> prices;
        for (const Option &option : book) {
            prices.push_back(executor.submit([&] { return american_put(option, market); }));
#ifdef PLANTED // Moves the market while tasks still refer to it.
            market.spot += 0.001; // RACE
#endif
        }
        for (auto &price : prices)
            total += price.get();
    }
    std::printf("%a\n", total);
}
