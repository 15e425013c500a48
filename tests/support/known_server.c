/* A server whose threads and system calls are known: known_server PORT MODEL FOLDER.

   A request is 16 bytes. One that starts with `r` reads 4 KiB at random from a 1 MiB file and gets 200 bytes;
   any other appends 100 bytes to a log, calls sysinfo, and gets 8. Two threads call getppid every 20 ms,
   and one sleeps for ever. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum { REQUEST = 16, MOST = 64 };
static int listener, table, journal;
static const char *model;
static sem_t never, asked, done;

static bool is(const char *name) { return !strcmp(model, name); }

static void work(char kind) {
    char page[4096] = "SECRET";
    struct sysinfo unused;
    if (kind == 'r' ? pread(table, page, sizeof page, (1 + random() % 255) * 4096) < 0
                    : write(journal, page, 100) < 0 || sysinfo(&unused))
        abort();
}

static char handed;

static void *take_work(void *unused) {
    for (;;) {
        sem_wait(&asked);
        work(handed);
        sem_post(&done);
    }
    return unused;
}

/* Positive after a request, zero at the connection's end, negative if it would block. */
static long serve(int client) {
    char request[512], reply[200] = "SECRET";
    long length = recv(client, request, sizeof request, 0);
    if (length != REQUEST) return length < 0 ? -1 : 0;
    if (is("handoff")) {
        handed = *request;
        sem_post(&asked);
        sem_wait(&done);
    } else {
        work(*request);
    }
    return write(client, reply, *request == 'r' ? 200 : 8);
}

static void *session(void *client) {
    while (serve((int)(intptr_t)client) > 0) continue;
    close((int)(intptr_t)client);
    return NULL;
}

static void *prethreaded(void *unused) {
    for (;;) session((void *)(intptr_t)accept(listener, NULL, NULL));
    return unused;
}

static void *tick(void *unused) {
    for (;; getppid()) usleep(20000);
    return unused;
}

static void *park(void *unused) {
    sem_wait(&never);
    return unused;
}

static void start(void *(*routine)(void *), void *argument, const char *title) {
    pthread_t thread;
    pthread_create(&thread, NULL, routine, argument);
    if (title) pthread_setname_np(thread, title);
    pthread_detach(thread);
}

static void loop_with_epoll(void) {
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.fd = listener}});
    for (struct epoll_event events[MOST];; getuid())
        for (int ready = epoll_wait(set, events, MOST, 30000); ready-- > 0;) {
            int fd = events[ready].data.fd;
            long served = 1;
            if (fd == listener) {
                fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
                epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN | (is("edge") ? EPOLLET : 0), {.fd = fd}});
            } else {
                while ((served = serve(fd)) > 0 && is("edge")) continue;
            }
            if (!served) close(fd);
        }
}

static void loop_with_list(void) {
    struct pollfd list[MOST] = {{listener, POLLIN, 0}};
    fcntl(listener, F_SETFL, O_NONBLOCK);
    for (int count = 1;;) {
        fd_set set;
        FD_ZERO(&set);
        for (int each = 0; each < count; each++) FD_SET(list[each].fd, &set);
        if (is("poll")) poll(list, count, -1);
        if (is("select")) select(MOST, &set, NULL, NULL, NULL);
        if (is("polling") && count == 1) poll(list, 1, -1);
        for (int each = count; each-- > 0;) {
            int fd = list[each].fd;
            if (is("poll") ? !list[each].revents : !FD_ISSET(fd, &set)) continue;
            if (!each && (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) list[count++] = (struct pollfd){fd, POLLIN, 0};
            if (each && !serve(fd)) close(fd), list[each] = list[--count];
        }
    }
}

int main(int count, char **words) {
    if (count != 4 || chdir(words[3])) return 2;
    model = words[2];
    table = open("SECRET-table", O_RDWR | O_CREAT, 0600);
    journal = open("SECRET-log", O_WRONLY | O_CREAT | O_APPEND, 0600);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){32768}, sizeof(int));
    struct sockaddr_in address = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}, {0}};
    if (ftruncate(table, 1 << 20) || bind(listener, (struct sockaddr *)&address, sizeof address)) return 1;
    signal(SIGCHLD, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    start(tick, NULL, "tick");
    start(tick, NULL, "tick");
    start(park, NULL, "park");
    if (is("handoff")) start(take_work, NULL, "pool");
    if (listen(listener, 77)) return 1;
    if (is("epoll") || is("edge") || is("handoff")) loop_with_epoll();
    if (is("poll") || is("select") || is("polling")) loop_with_list();
    for (int worker = 0; is("prethreaded") && worker < 5; worker++) start(prethreaded, NULL, NULL);
    for (;;) {
        void *client = (void *)(intptr_t)accept(listener, NULL, NULL);
        if (is("prethreaded")) session(client);
        else if (is("threads")) start(session, client, NULL);
        else if (fork()) close((int)(intptr_t)client);
        else _exit(session(client) != NULL);
    }
}
