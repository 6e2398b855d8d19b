// says: `accounts[0]->lock`
// says: `accounts[1]->lock`
// says: are as seen from `main` in thread 1
#include <pthread.h>
#include <stdlib.h>

struct account { long balance; pthread_mutex_t lock; };

__attribute__((noinline)) void transfer(struct account *from, struct account *to) {
    pthread_mutex_lock(&from->lock);
    pthread_mutex_lock(&to->lock);
    from->balance--;
    to->balance++;
    pthread_mutex_unlock(&to->lock);
    pthread_mutex_unlock(&from->lock);
}

static void *pay(void *argument) {
    struct account **accounts = argument;
    transfer(accounts[0], accounts[1]);
    return NULL;
}

int main(void) {
    struct account *accounts[] = {calloc(1, sizeof(struct account)), calloc(1, sizeof(struct account))};
    pthread_t payer;
    pthread_create(&payer, NULL, pay, accounts);
    while (pthread_mutex_lock(&accounts[1]->lock), !accounts[1]->balance) pthread_mutex_unlock(&accounts[1]->lock);
    pthread_mutex_unlock(&accounts[1]->lock);
    transfer(accounts[1], accounts[0]);
    pthread_join(payer, NULL);
}
