// Two tellers share an account. Deposits take its lock, but withdrawals forget to.
//
//     cc -g -pthread examples/bank.c -o bank && unsnarl ./bank
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>

struct account {
    pthread_mutex_t lock;
    long balance;
};

struct account savings = {PTHREAD_MUTEX_INITIALIZER, 1000};

static void deposit(struct account *account, long amount) {
    pthread_mutex_lock(&account->lock);
    account->balance += amount;
    pthread_mutex_unlock(&account->lock);
}

static void withdraw(struct account *account, long amount) {
    account->balance -= amount;
}

static void *pay_in(void *account) {
    pthread_setname_np(pthread_self(), "alice");
    deposit(account, 100);
    return NULL;
}

static void *pay_out(void *account) {
    pthread_setname_np(pthread_self(), "bob");
    withdraw(account, 100);
    return NULL;
}

int main(void) {
    pthread_t alice, bob;
    pthread_create(&alice, NULL, pay_in, &savings);
    pthread_create(&bob, NULL, pay_out, &savings);
    pthread_join(alice, NULL);
    pthread_join(bob, NULL);
    printf("balance: %ld\n", savings.balance);
    return 0;
}
