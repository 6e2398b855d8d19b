// A function's name gives the verdict on its loads, then on its stores, as in atomics.c.
#include <atomic>
#include <memory>
#include <vector>

int compute();
inline int shared_static() {
    static int value =
        compute();
    return value;
}

extern "C" {
int ordered_none_load(std::atomic<int> &a) { return a.load(std::memory_order_acquire); }
bool ordered_none_conversion(std::atomic<bool> &a) { return a; }
void *ordered_none_free_function(std::atomic<void *> *a) { return std::atomic_load(a); }
int ordered_none_reference(int &value) { return std::atomic_ref(value).load(); }
bool ordered_none_flag(std::atomic_flag &flag) { return flag.test(); }
void none_ordered_flag(std::atomic_flag &flag) { flag.clear(std::memory_order_release); }
void plain_ordered_store(std::atomic<int> &a, int *p) { a.store(*p, std::memory_order_release); }
void ordered_plain_both(std::atomic<int> &a, int *p) { *p = a.load(); }
long some_none_use_count(std::shared_ptr<int> &p) { return p.use_count(); }
int some_any_guard() { static int value = compute(); return value; }
int some_any_shared_guard() { return shared_static(); }
void plain_plain_vector(std::vector<int> &v) { v[1] = v[0]; }
void plain_plain_volatile(volatile bool *p) { p[1] = p[0]; }
}
