// expect: clean
// A System V message orders what its sender did before it.
#include <pthread.h>
#include <sys/msg.h>

int queue, payload;

static void *receive(void *arg) {
    long message[2];
    msgrcv(queue, message, sizeof message[1], 0, 0);
    return (void *)(long)payload;
}

int main(void) {
    pthread_t thread;
    long message[2] = {1};
    void *seen;
    if ((queue = msgget(IPC_PRIVATE, 0600)) < 0)
        return 1;
    pthread_create(&thread, NULL, receive, NULL);
    payload = 42;
    msgsnd(queue, message, sizeof message[1], 0);
    pthread_join(thread, &seen);
    msgctl(queue, IPC_RMID, NULL);
    return (long)seen != 42;
}
