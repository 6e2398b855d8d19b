// A finding for each way in which places are named differently from 0.1.0, whose run is in tests/saved.
#include <pthread.h>

#include "../../annotate/include/unsnarl.h"

int first, second, lock;

void undemangled() asm("_Zbroken");
void undemangled() { first++; }

void in_latin_1();

void *work(void *) {
    undemangled();
    in_latin_1();
    return nullptr;
}

int main() {
    pthread_t thread;
    pthread_create(&thread, nullptr, work, nullptr);
    work(nullptr);
    pthread_join(thread, nullptr);
    unsnarl_lock_acquired(&lock, UNSNARL_EXCLUSIVE);
    unsnarl_lock_releasing(&lock);
    unsnarl_lock_releasing(&lock);
}

#line 1 "caf\351.cpp"
void in_latin_1() { second++; }
