/* A RESP server whose work is known to the instruction. SWEEP and CHASE are its commands.
 * Usage: known_work PORT [undecodable] */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { SWEPT_LINES = 3072 /* 192 KiB */, CHAINED_LINES = 49152 /* 3 MiB */ };

static _Alignas(64) long swept[SWEPT_LINES][8];
static _Alignas(64) void *chained[CHAINED_LINES][8];
static void *chain;
static unsigned long random_bits = 1;

/* 6 instructions a line: a load, a store, a multiplication, two additions and a branch. */
static void sweep(void)
{
    long count = SWEPT_LINES, *line = swept[0], value;
    __asm__ volatile("1: mov (%1), %2; imul %2, %2; mov %2, 8(%1); add $64, %1; sub $1, %0; jnz 1b"
                     : "+r"(count), "+r"(line), "=&r"(value) : : "memory", "cc");
}

/* 1000 dependent loads, each with a branch that is not taken one time in four. */
static void chase(void)
{
    long count = 1000;
    __asm__ volatile("1: mov (%1), %1; imul $0x5d588b65, %2, %2; rol $29, %2; test $3, %2; jnz 2f; nop;"
                     "2: sub $1, %0; jnz 1b"
                     : "+r"(count), "+r"(chain), "+r"(random_bits) : : "memory", "cc");
}

/* 4000 instructions, half of them vector additions. */
static void on_wakeup(void)
{
    long count = 1000;
    __asm__ volatile("1: paddd %%xmm1, %%xmm0; paddd %%xmm0, %%xmm1; sub $1, %0; jnz 1b" : "+r"(count) : : "xmm0", "xmm1", "cc");
}

static void link_chain(void)
{
    static int order[CHAINED_LINES];
    for (int at = 0; at < CHAINED_LINES; at++) {
        int other = rand() % (at + 1);
        order[at] = order[other];
        order[other] = at;
    }
    for (int at = 0; at < CHAINED_LINES; at++)
        chained[order[at]][0] = chained[order[(at + 1) % CHAINED_LINES]];
    chain = chained[0];
}

static void serve(int client, int undecodable)
{
    static char request[4096];
    ssize_t size = read(client, request, sizeof request - 1);
    if (size <= 0) {
        close(client);
        return;
    }
    request[size] = 0;
    if (undecodable)
        __asm__ volatile(".byte 0x0f, 0x01, 0xe8"); /* serialize */
    if (strstr(request, "SWEEP"))
        sweep();
    else if (strstr(request, "CHASE"))
        chase();
    if (strstr(request, "CONFIG") ? write(client, "-ERR\r\n-ERR\r\n", 12) < 0 : write(client, "+OK\r\n", 5) < 0)
        close(client);
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)atoi(argv[1])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), poller = epoll_create1(0), on = 1;
    link_chain();
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64))
        return 1;
    epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.fd = listener}});
    for (;;) {
        struct epoll_event ready[16];
        int count = epoll_wait(poller, ready, 16, -1);
        on_wakeup();
        for (int at = 0; at < count; at++) {
            if (ready[at].data.fd != listener) {
                serve(ready[at].data.fd, argc > 2);
                continue;
            }
            int client = accept(listener, NULL, NULL);
            epoll_ctl(poller, EPOLL_CTL_ADD, client, &(struct epoll_event){EPOLLIN, {.fd = client}});
        }
    }
}
