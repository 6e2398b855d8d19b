// Breadth-first search, a level at a time, and then PageRank, on a random graph with hubs. The
// search claims vertices by compare-and-swap; barriers separate levels and iterations.
//
// bench: stresses = "scattered reads of what other threads wrote before the last barrier"
// bench: group = "varied"

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <pthread.h>
#include <random>
#include <thread>
#include <vector>

constexpr int kThreads = 4;
constexpr int kVertices = 60'000;
constexpr int kEdges = 300'000;
constexpr int kSearches = 5;
constexpr int kIterations = 24;
constexpr int kChunk = 64;
constexpr double kDamping = 0.85;

using Graph = std::vector<std::vector<int>>;

static Graph random_graph() {
    Graph graph(kVertices);
    std::minstd_rand random(1);
    for (int i = 0; i < kEdges; i++) {
        int from = i % kVertices, limit = 1 + random() % kVertices, to = random() % limit;
        graph[from].push_back(to);
        graph[to].push_back(from);
    }
    return graph;
}

// Calls body(id, sync) on every thread; sync() waits for them all.
template <typename Body> static void in_parallel(Body body) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, nullptr, kThreads);
    std::vector<std::thread> threads;
    for (int id = 0; id < kThreads; id++)
        threads.emplace_back(body, id, [&] { pthread_barrier_wait(&barrier); });
    for (auto &thread : threads)
        thread.join();
    pthread_barrier_destroy(&barrier);
}

static uint64_t total_distance(const Graph &graph, int source) {
    std::vector<std::atomic<bool>> seen(kVertices);
    std::vector<int> frontier(kVertices), next(kVertices);
    std::atomic<int> taken{0}, next_size{0};
    int size = 1;
    uint64_t total = 0;
    frontier[0] = source;
    seen[source] = true;
    in_parallel([&](int id, auto sync) {
        std::vector<int> found;
        for (uint64_t level = 1; size > 0; level++) {
            found.clear();
            for (int first; (first = taken.fetch_add(kChunk)) < size;) {
                for (int i = first; i < std::min(first + kChunk, size); i++) {
                    for (int neighbour : graph[frontier[i]]) {
                        bool was = seen[neighbour].load(std::memory_order_relaxed);
                        if (!was && seen[neighbour].compare_exchange_strong(was, true))
                            found.push_back(neighbour);
                    }
                }
            }
            std::copy(found.begin(), found.end(), next.begin() + next_size.fetch_add(found.size()));
            sync();
            if (id == 0) {
                frontier.swap(next);
                size = next_size.exchange(0);
                taken = 0;
                total += level * size;
            }
            sync();
        }
    });
    return total;
}

static std::vector<double> page_rank(const Graph &graph, int iterations) {
    std::vector<double> rank(kVertices, 1.0 / kVertices), share(kVertices);
    in_parallel([&](int id, auto sync) {
        int first = kVertices * id / kThreads, last = kVertices * (id + 1) / kThreads;
        for (int iteration = 0; iteration < iterations; iteration++) {
            for (int v = first; v < last; v++)
                share[v] = rank[v] / graph[v].size();
            sync();
            for (int v = first; v < last; v++) {
                double sum = 0;
                for (int neighbour : graph[v])
                    sum += share[neighbour]; // RACE
                rank[v] = (1 - kDamping) / kVertices + kDamping * sum;
            }
#ifndef PLANTED // Without it, the next shares overwrite those that others still read.
            sync();
#endif
        }
    });
    return rank;
}

int main(int argc, char **argv) {
    int scale = argc > 1 ? std::atoi(argv[1]) : 1;
    const Graph graph = random_graph();
    uint64_t checksum = 0;
    for (int i = 0; i < kSearches * scale; i++)
        checksum = checksum * 31 + total_distance(graph, i * 4099 % kVertices);
    auto rank = page_rank(graph, kIterations * scale);
    std::printf("%016" PRIx64 " top rank %a\n", checksum, *std::max_element(rank.begin(), rank.end()));
}
