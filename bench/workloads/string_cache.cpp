// A cache of rendered pages, in shards that each hold an unordered_map under a shared_mutex.
// Most requests hit; a miss renders the page, and now and then an edit evicts one.
//
// bench: stresses = "hashing and copying strings under reader-writer locks"
// bench: group = "varied"

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <random>
#include <shared_mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

constexpr int kThreads = 4;
constexpr int kRequests = 110'000;
constexpr int kPages = 20'000;
constexpr int kRequestsPerEdit = 50;

class Cache {
public:
    std::optional<std::string> get(const std::string &url) {
        Shard &shard = shard_of(url);
        std::shared_lock lock(shard.mutex);
        auto found = shard.pages.find(url);
        if (found == shard.pages.end())
            return std::nullopt;
#ifdef PLANTED // A write under the read lock.
        found->second[0] = '<'; // RACE
#endif
        return found->second;
    }

    void put(const std::string &url, const std::string &page) {
        Shard &shard = shard_of(url);
        std::unique_lock lock(shard.mutex);
        shard.pages.insert_or_assign(url, page);
    }

    void evict(const std::string &url) {
        Shard &shard = shard_of(url);
        std::unique_lock lock(shard.mutex);
        shard.pages.erase(url);
    }

private:
    struct Shard {
        std::shared_mutex mutex;
        std::unordered_map<std::string, std::string> pages;
    };

    Shard &shard_of(const std::string &url) {
        return shards_[std::hash<std::string>{}(url) % shards_.size()];
    }

    std::array<Shard, 64> shards_;
};

static std::string render(const std::string &url) {
    std::string page = "<html><title>" + url + "</title>";
    for (size_t at = 0; (at = url.find('/', at + 1)) != std::string::npos;)
        page += "<a href=\"" + url.substr(0, at) + "\">up</a>";
    return page + "</html>";
}

static uint64_t browse(Cache &cache, int id, int requests) {
    std::mt19937 random(id);
    uint64_t checksum = 0;
    for (int i = 0; i < requests; i++) {
        unsigned rarity = 1 + random() % (kPages >> random() % 12);
        unsigned number = random() % rarity;
        std::string url = "/catalogue/" + std::to_string(number % 37) + "/item/" + std::to_string(number);
        if (i % kRequestsPerEdit == 0)
            cache.evict(url);
        auto page = cache.get(url);
        if (!page) {
            page = render(url);
            cache.put(url, *page);
        }
        checksum = checksum * 31 + std::hash<std::string>{}(*page);
    }
    return checksum;
}

int main(int argc, char **argv) {
    int requests = kRequests * (argc > 1 ? std::atoi(argv[1]) : 1);
    Cache cache;
    uint64_t results[kThreads];
    std::vector<std::thread> threads;
    for (int id = 0; id < kThreads; id++)
        threads.emplace_back([&, id] { results[id] = browse(cache, id, requests); });
    uint64_t checksum = 0;
    for (int id = 0; id < kThreads; id++) {
        threads[id].join();
        checksum += results[id];
    }
    std::printf("%016" PRIx64 "\n", checksum);
}
