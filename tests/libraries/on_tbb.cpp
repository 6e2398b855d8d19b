// Parallel algorithms, a pipeline, a flow graph, task groups, and the concurrent containers and locks.
#include <cassert>
#include <string>
#include <vector>

#include <tbb/tbb.h>

#include "planted.h"

using Range = tbb::blocked_range<int>;

static long fibonacci(int n) {
    long a = n, b = 0;
    if (n >= 2)
        tbb::parallel_invoke([&] { a = fibonacci(n - 1); }, [&] { b = fibonacci(n - 2); });
    return a + b;
}

static void algorithms() {
    std::vector<int> numbers(20000), sums(numbers.size());
    tbb::affinity_partitioner affinity;
    for (int round = 0; round < 4; round++)
        tbb::parallel_for(0, 20000, [&](int i) { numbers[i] = (numbers[i] + i * 7919) % 10007; }, affinity);
    tbb::parallel_sort(numbers);
    auto scan = [&](Range range, int sum, bool is_final) {
        usleep(50);
        for (int i = range.begin(); i < range.end(); i++)
            sum += numbers[i], sums[i] = is_final ? sum : sums[i];
        return sum;
    };
    auto add = [&](Range range, int sum) { return scan(range, sum, false); };
    int total = tbb::parallel_reduce(Range(0, 20000, 100), 0, add, std::plus<>());
    assert(total == tbb::parallel_scan(Range(0, 20000, 100), 0, scan, std::plus<>()));
    assert(fibonacci(16) == 987);
}

static void containers() {
    tbb::concurrent_hash_map<int, std::string> table;
    tbb::concurrent_unordered_map<int, int> unordered;
    tbb::concurrent_vector<std::string> log;
    tbb::concurrent_queue<std::string> queue;
    tbb::concurrent_priority_queue<int> best;
    tbb::enumerable_thread_specific<int> counts;
    tbb::spin_mutex spin;
    tbb::queuing_mutex queuing;
    tbb::spin_rw_mutex shared;
    int guarded[3] = {};
    tbb::parallel_for(0, 2000, [&](int i) {
        if (i % 20 == 0)
            usleep(50);
        {
            decltype(table)::accessor entry;
            table.insert(entry, i % 300);
            entry->second += 'x';
        }
        unordered.emplace(i % 500, i), log.push_back(std::to_string(i)), best.push(i), counts.local()++;
        std::string text(40, 'y');
        queue.push(text), queue.try_pop(text);
        tbb::spin_mutex::scoped_lock{spin}, guarded[0]++;
        tbb::queuing_mutex::scoped_lock{queuing}, guarded[1]++;
        tbb::spin_rw_mutex::scoped_lock reading(shared, false);
        if (guarded[2] < i)
            reading.upgrade_to_writer(), guarded[2] = i;
    });
    assert(counts.combine(std::plus<>()) == 2000 && guarded[0] == guarded[1] && table.size() == 300);
}

static void flows() {
    using tbb::filter_mode, tbb::make_filter;
    int next = 0;
    std::string output;
    auto read = [&](tbb::flow_control &flow) { return next == 300 ? (flow.stop(), 0) : next++; };
    auto convert = [](int n) { return usleep(50), std::to_string(n); };
    auto write = [&](std::string text) { output += text; };
    tbb::parallel_pipeline(8, make_filter<void, int>(filter_mode::serial_in_order, read) &
                                  make_filter<int, std::string>(filter_mode::parallel, convert) &
                                  make_filter<std::string, void>(filter_mode::serial_in_order, write));
    tbb::flow::graph graph;
    tbb::flow::function_node<int, std::string> first(graph, tbb::flow::unlimited, convert);
    tbb::flow::function_node<std::string, int> last(graph, tbb::flow::serial,
                                                    [&](std::string text) { return write(text), 0; });
    make_edge(first, last);
    for (int i = 0; i < 300; i++)
        first.try_put(i);
    graph.wait_for_all();
    assert(output.size() == 2 * 790);
}

int main(int count, char **) {
    tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 4);
    tbb::task_arena(4).execute([&] {
        algorithms(), containers(), flows();
        if (count > 1) {
            tbb::task_group group;
            group.run(planted_store), group.run([] { planted_load(); }), group.wait();
        }
    });
}
