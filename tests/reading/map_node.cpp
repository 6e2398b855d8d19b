// says: data race on the contents of `sessions`
#include <map>
#include <thread>

int main() {
    std::map<int, long> sessions;
    for (int id = 0; id < 100; id++) sessions[id] = 0;
    auto touch = [&sessions] { sessions.at(77)++; };
    std::thread first(touch), second(touch);
    first.join();
    second.join();
}
