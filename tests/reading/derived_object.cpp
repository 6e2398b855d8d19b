// A pointer to a base class is not one to an array, though the object is twice its size.
// says: data race on `circle.radius`
// never: shape[1]
#include <thread>

struct Shape { long id; };
struct Circle : Shape { long radius; };

volatile long offset = sizeof(Shape);

__attribute__((noinline)) long grow(Shape *shape) {
    ++*reinterpret_cast<long *>(reinterpret_cast<char *>(shape) + offset);
    return shape->id;
}

int main() {
    Circle &circle = *new Circle();
    std::thread other(grow, &circle);
    long id = grow(&circle);
    other.join();
    return id + circle.id;
}
