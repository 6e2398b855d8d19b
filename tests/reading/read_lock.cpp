// says: ->lookups`
// says: ->mutex` only for reading; lock it for writing
// never: char_traits
#include <map>
#include <memory>
#include <shared_mutex>
#include <string>
#include <thread>

template <typename Key, typename Value> class Index {
    std::map<Key, Value> entries;
    std::shared_mutex mutex;
    long lookups = 0;

public:
    __attribute__((noinline)) bool contains(const Key &key) {
        std::shared_lock lock(mutex);
        lookups++;
        return entries.count(key);
    }
};

int main() {
    auto index = std::make_shared<Index<std::string, std::map<std::string, std::string>>>();
    std::thread other([index] { index->contains("a"); });
    index->contains("b");
    other.join();
}
