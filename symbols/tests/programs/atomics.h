// Holds only macros and declarations, so it appears in no line table.
#define publish(place, value) do { store_release(&(place), value); } while (0)
#define store_release(pointer, value) \
    __atomic_store_n(pointer, value, __ATOMIC_RELEASE)
#define peek(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define READ_ONCE(place) (*(volatile int *)&(place))
#define VALUE_OF(place) (*(const int *)&(place))
#define CHECK(condition) do { if (!(condition)) __builtin_trap(); } while (0)

typedef _Atomic long counter;
extern counter elsewhere;
