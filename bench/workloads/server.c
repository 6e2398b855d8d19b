// A counter server under load from its own clients, over socket pairs. A pool of workers waits on
// one epoll set. EPOLLONESHOT gives a connection to one worker at a time, so it needs no lock.
//
// bench: stresses = "system calls that block and wake; ownership handed over through epoll"
// bench: group = "varied"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum { WORKERS = 4, CLIENTS = 2, LINKS = 16, ROUNDS = 400, BATCH = 8, KEYS = 1024, BUFFER = 512 };

typedef struct {
    int fd;
    size_t filled;
    uint64_t total;
    char input[BUFFER];
} Connection;

typedef struct {
    pthread_t thread;
    int fds[LINKS];
    unsigned seed;
    uint64_t checksum;
} Client;

static int poller;
static long rounds;
static pthread_mutex_t store_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t store[KEYS];

static void require(int ok, const char *what) {
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static void watch(int operation, Connection *c) {
    struct epoll_event event = {EPOLLIN | EPOLLONESHOT, {.ptr = c}};
    require(epoll_ctl(poller, operation, c->fd, &event) == 0, "epoll_ctl");
}

// Answers each "ADD key amount" with the total that this connection has added.
static void respond(Connection *c) {
    char output[BUFFER], *line = c->input;
    int size = 0;
    for (char *end; (end = memchr(line, '\n', c->input + c->filled - line)); line = end + 1) {
        unsigned key, amount;
        *end = '\0';
        require(sscanf(line, "ADD counter:%u %u", &key, &amount) == 2, "request");
        pthread_mutex_lock(&store_lock);
        store[key] += amount;
        pthread_mutex_unlock(&store_lock);
#ifdef PLANTED // Replies with the counter, read after the lock is gone.
        c->total = store[key]; // RACE
#else
        c->total += amount;
#endif
        size += snprintf(output + size, sizeof output - size, "OK %012" PRIu64 "\n", c->total);
    }
    c->filled -= line - c->input;
    memmove(c->input, line, c->filled);
    require(write(c->fd, output, size) == size, "write");
}

static void *serve(void *arg) {
    for (;;) {
        struct epoll_event event;
        if (epoll_wait(poller, &event, 1, -1) != 1)
            continue;
        Connection *c = event.data.ptr;
        if (!c)
            return arg;
        ssize_t got = read(c->fd, c->input + c->filled, BUFFER - c->filled);
        require(got > 0, "read");
        c->filled += got;
        respond(c);
        watch(EPOLL_CTL_MOD, c);
    }
}

static void *load(void *arg) {
    Client *self = arg;
    for (long round = 0; round < rounds; round++) {
        for (int link = 0; link < LINKS; link++) {
            char request[BUFFER];
            int size = 0;
            for (int i = 0; i < BATCH; i++) {
                int rarity = 1 + rand_r(&self->seed) % KEYS, key = rand_r(&self->seed) % rarity;
                size += sprintf(request + size, "ADD counter:%d %d\n", key, rand_r(&self->seed) % 100);
            }
            require(write(self->fds[link], request, size) == size, "write");
        }
        for (int link = 0; link < LINKS; link++) {
            char reply[BATCH * (sizeof "OK 000000000000\n" - 1)];
            require(recv(self->fds[link], reply, sizeof reply, MSG_WAITALL) == sizeof reply, "recv");
            for (size_t i = 0; i < sizeof reply; i++)
                self->checksum = self->checksum * 131 + reply[i];
        }
    }
    return NULL;
}

int main(int argc, char **argv) {
    rounds = ROUNDS * (argc > 1 ? atol(argv[1]) : 1);
    poller = epoll_create1(0);
    int stop = eventfd(0, 0);
    require(epoll_ctl(poller, EPOLL_CTL_ADD, stop, &(struct epoll_event){EPOLLIN}) == 0, "epoll_ctl");
    pthread_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        pthread_create(&workers[i], NULL, serve, NULL);

    Connection *connections = calloc(CLIENTS * LINKS, sizeof *connections);
    Client clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = (Client){.seed = i + 1};
        for (int link = 0; link < LINKS; link++) {
            int pair[2];
            require(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0, "socketpair");
            clients[i].fds[link] = pair[0];
            connections[i * LINKS + link].fd = pair[1];
            watch(EPOLL_CTL_ADD, &connections[i * LINKS + link]);
        }
        pthread_create(&clients[i].thread, NULL, load, &clients[i]);
    }

    uint64_t checksum = 0;
    for (int i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i].thread, NULL);
        checksum += clients[i].checksum;
    }
    eventfd_write(stop, 1);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    for (int key = 0; key < KEYS; key++)
        checksum = checksum * 31 + store[key];
    printf("%016" PRIx64 "\n", checksum);
    free(connections);
    return 0;
}
