/* `syscall` steps on memory, sockets and the process. None changes how the clone behaves. */
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/timerfd.h>

#include "calls.h"
#include "poller.h"

static int spare_socket, spare_epoll, spare_timer;

void calls_start(void) {
    spare_socket = socket(AF_INET, SOCK_STREAM, 0);
    spare_timer = timerfd_create(CLOCK_MONOTONIC, 0);
    spare_epoll = epoll_create1(0);
    epoll_ctl(spare_epoll, EPOLL_CTL_ADD, spare_timer, &(struct epoll_event){.events = EPOLLIN});
}

INLINE int socket_of(const struct request *request) {
    return request->connection                  ? request->connection->fd
           : request->fd >= 0 && !request->away ? request->fd
                                                : spare_socket;
}

INLINE char *playground(struct worker *worker, size_t size) {
    return region_of_size(&belongings_of(worker)->playground, size);
}

CALL_STEP(mmap) {
    struct belongings *belongings = belongings_of(worker);
    struct region *mappings = belongings->mappings;
    if (unlikely(belongings->mapping_count == MOST_HELD)) {
        system_call(SYS_munmap, mappings->start, mappings->size);
        memmove(mappings, mappings + 1, --belongings->mapping_count * sizeof *mappings);
    }
    size = round_up(size, PAGE);
    long mapped = system_call(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (unlikely(mapped <= 0)) return;
    *(volatile char *)mapped = 1; /* a mapping is made to be used, and its page tables are most of its cost */
    mappings[belongings->mapping_count++] = (struct region){(char *)mapped, size};
}

/* The end of the latest mapping, or all of it for size 0. With nothing mapped, a page that no process can have. */
CALL_STEP(munmap) {
    struct belongings *belongings = belongings_of(worker);
    struct region part = {(char *)PAGE, PAGE};
    if (likely(belongings->mapping_count)) {
        struct region *latest = &belongings->mappings[belongings->mapping_count - 1];
        part.size = size ? smaller(round_up(size, PAGE), latest->size) : latest->size;
        part.start = latest->start + (latest->size -= part.size);
        belongings->mapping_count -= !latest->size;
    }
    system_call(SYS_munmap, part.start, part.size);
}

PLAIN_CALL(madvise, playground(worker, size), size, MADV_DONTNEED)
PLAIN_CALL(mprotect, playground(worker, size), size, PROT_READ | PROT_WRITE)
PLAIN_CALL(brk, 0)

PLAIN_CALL(getsockopt, socket_of(request), SOL_SOCKET, SO_TYPE, &(int){0}, &(socklen_t){sizeof(int)})
PLAIN_CALL(setsockopt, socket_of(request), IPPROTO_TCP, TCP_CORK, &(int){0}, sizeof(int))
PLAIN_CALL(getsockname, socket_of(request), &(struct sockaddr_in6){0}, &(socklen_t){sizeof(struct sockaddr_in6)})
PLAIN_CALL(getpeername, socket_of(request), &(struct sockaddr_in6){0}, &(socklen_t){sizeof(struct sockaddr_in6)})
PLAIN_CALL(ioctl, socket_of(request), FIONREAD, &(int){0})
PLAIN_CALL(recvfrom, socket_of(request), &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT)

/* The spare socket neither listens nor is connected, so these fail: as an accept does that finds no client. */
PLAIN_CALL(accept4, spare_socket, NULL, NULL, SOCK_NONBLOCK)
PLAIN_CALL(shutdown, spare_socket, SHUT_WR)

CALL_STEP(epoll_ctl) {
    if (request->connection && poller_restate(worker, request->connection)) return;
    system_call(SYS_epoll_ctl, spare_epoll, EPOLL_CTL_MOD, spare_timer, &(struct epoll_event){.events = EPOLLIN});
}

CALL_STEP(poll) {
    struct pollfd socket = {.fd = socket_of(request), .events = POLLIN};
    system_call(SYS_poll, &socket, 1, 0);
}

PLAIN_CALL(futex, &(int){0}, FUTEX_WAKE_PRIVATE, 1)
PLAIN_CALL(epoll_wait, spare_epoll, &(struct epoll_event){0}, 1, 0)
PLAIN_CALL(sched_yield, 0)
PLAIN_CALL(getpid, 0)
PLAIN_CALL(gettid, 0)
PLAIN_CALL(getppid, 0)
PLAIN_CALL(getuid, 0)
PLAIN_CALL(getrusage, RUSAGE_SELF, region_of_size(&belongings_of(worker)->buffer, sizeof(struct rusage)))
PLAIN_CALL(getrandom, region_of_size(&belongings_of(worker)->buffer, size), size)
/* The clocks that programs reach by a real call are those that the vDSO lacks. */
PLAIN_CALL(clock_gettime, CLOCK_THREAD_CPUTIME_ID, &(struct timespec){0})
PLAIN_CALL(rt_sigprocmask, SIG_BLOCK, &(uint64_t){0}, NULL, sizeof(uint64_t))
PLAIN_CALL(rt_sigaction, SIGUSR2, NULL, (uint64_t[4]){0}, sizeof(uint64_t))
PLAIN_CALL(setitimer, ITIMER_REAL, &(struct itimerval){0})
PLAIN_CALL(timerfd_settime, spare_timer, 0, &(struct itimerspec){0})
PLAIN_CALL(kill, this_process, 0)
