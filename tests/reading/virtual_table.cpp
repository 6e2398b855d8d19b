// says: data race on the virtual-table pointer of `*
// says: constructors and destructors rewrite the pointer to the virtual table
#include <thread>

struct Task {
    std::thread runner;
    void start() { runner = std::thread([this] { run(); }); }
    virtual void run() {}
    virtual ~Task() { runner.join(); }
};

struct Upload : Task {
    void run() override {}
};

int main() {
    Task *task = new Upload;
    task->start();
    delete task;
}
