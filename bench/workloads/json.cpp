// Workers parse JSON documents into trees of shared_ptr and walk them. All trees share one node
// each for true, false and null.
//
// bench: stresses = "byte scanning, recursion, short-lived allocations and reference counts"
// bench: group = "varied"

#include <atomic>
#include <cctype>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <variant>
#include <vector>

constexpr int kThreads = 4;
constexpr int kDocuments = 32;
constexpr int kOrdersPerDocument = 60;
constexpr int kParses = 600;

struct Value;
using ValuePtr = std::shared_ptr<Value>;
using Array = std::vector<ValuePtr>;
using Object = std::map<std::string, ValuePtr>;

struct Value {
    std::variant<std::nullptr_t, bool, double, std::string, Array, Object> data;
};

template <typename T> static ValuePtr make(T data) { return std::make_shared<Value>(Value{std::move(data)}); }

static const ValuePtr kTrue = make(true), kFalse = make(false), kNull = make(nullptr);

// Trusts its input, which this program wrote.
class Parser {
public:
    explicit Parser(const std::string &text) : at_(text.data()), end_(at_ + text.size()) {}

    ValuePtr value() {
        if (accept('{')) {
            Object object;
            for (; !accept('}'); accept(',')) {
                accept('"');
                std::string key = string();
                accept(':');
                object.emplace(std::move(key), value());
            }
            return make(std::move(object));
        }
        if (accept('[')) {
            Array array;
            for (; !accept(']'); accept(','))
                array.push_back(value());
            return make(std::move(array));
        }
        if (accept('"'))
            return make(string());
        switch (*at_) {
        case 't':
#ifdef PLANTED // Fills in the shared node as if it were a new one.
            std::get<bool>(kTrue->data) = true; // RACE
#endif
            return at_ += 4, kTrue;
        case 'f': return at_ += 5, kFalse;
        case 'n': return at_ += 4, kNull;
        }
        double number = 0;
        at_ = std::from_chars(at_, end_, number).ptr;
        return make(number);
    }

private:
    bool accept(char c) {
        while (std::isspace(*at_))
            at_++;
        return *at_ == c && at_++;
    }

    std::string string() {
        std::string text;
        for (char c; (c = *at_++) != '"';)
            text += c == '\\' ? *at_++ : c;
        return text;
    }

    const char *at_, *end_;
};

static uint64_t digest(const Value &value) {
    uint64_t hash = value.data.index();
    if (auto *object = std::get_if<Object>(&value.data))
        for (const auto &[key, member] : *object)
            hash = hash * 31 + key.size() + digest(*member);
    else if (auto *array = std::get_if<Array>(&value.data))
        for (const auto &element : *array)
            hash = hash * 31 + digest(*element);
    else if (auto *text = std::get_if<std::string>(&value.data))
        hash += std::hash<std::string>{}(*text);
    else if (auto *number = std::get_if<double>(&value.data))
        hash += static_cast<uint64_t>(*number * 100);
    else if (auto *flag = std::get_if<bool>(&value.data))
        hash += *flag;
    return hash;
}

static std::string write_orders(std::minstd_rand &random) {
    auto below = [&](int limit) { return std::to_string(random() % limit); };
    std::string text = "[";
    for (int i = 0; i < kOrdersPerDocument; i++) {
        text += (i ? ",\n  {\"id\": " : "\n  {\"id\": ") + below(1'000'000);
        text += R"(, "customer": {"name": "The \"Number )" + below(5000) + R"(\" Trading Company"})";
        text += random() % 3 ? R"(, "paid": true)" : R"(, "paid": false, "note": null)";
        text += R"(, "items": [)";
        for (int left = 1 + random() % 5; left > 0; left--) {
            text += R"({"sku": "A-)" + below(9999);
            text += R"(", "price": )" + below(300) + (left > 1 ? ".25}, " : ".5}");
        }
        text += "]}";
    }
    return text + "\n]";
}

int main(int argc, char **argv) {
    int parses = kParses * (argc > 1 ? std::atoi(argv[1]) : 1);
    std::minstd_rand random(1);
    std::vector<std::string> documents;
    for (int i = 0; i < kDocuments; i++)
        documents.push_back(write_orders(random));

    std::atomic<uint64_t> checksum{0};
    std::vector<std::thread> threads;
    for (int id = 0; id < kThreads; id++) {
        threads.emplace_back([&, id] {
            uint64_t sum = 0;
            for (int i = id; i < parses; i += kThreads)
                sum += digest(*Parser(documents[i % kDocuments]).value());
            checksum += sum;
        });
    }
    for (auto &thread : threads)
        thread.join();
    std::printf("%016" PRIx64 "\n", checksum.load());
}
