/* Clocks, memory, messages and exit. */
#include "core/system.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

DESCENT(weak, 1);

const char *program_name = "dslc";
void (*before_exit)(void);
int this_process;
bool forks_while_serving;

HOT long transfer_vectored(long call, int fd, const void *bytes, size_t length) {
    struct iovec vector = {(void *)bytes, length};
    if (call == SYS_readv || call == SYS_writev) return system_call(call, fd, &vector, 1);
    struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
    return system_call(call, fd, &message);
}

HOT int64_t clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void sleep_for(int64_t time) {
    struct timespec left = {time / SECOND, time % SECOND};
    while (system_call(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &left, &left) == -EINTR) {}
}

/* The thread's CPU clock would cost a system call for each look, so a long gap between two looks at the
   monotonic clock is taken to be time off the CPU. */
void spin_for(int64_t time) {
    const int64_t longest_gap = 20 * MICROSECOND;
    for (int64_t before = clock_now(), now; time > 0; before = now) {
        now = clock_now();
        time -= (int64_t)smaller(now - before, longest_gap);
    }
}

int epoll_wait_precisely(int epoll, void *events, int capacity, int64_t timeout) {
    static atomic_bool lacks_pwait2; /* before Linux 5.11, and under Valgrind */
    if (timeout % MILLISECOND && !lacks_pwait2) {
        struct timespec limit = {timeout / SECOND, timeout % SECOND};
        long ready = system_call(SYS_epoll_pwait2, epoll, events, capacity, &limit);
        if (ready != -ENOSYS && ready != -EPERM) return (int)ready;
        lacks_pwait2 = true;
    }
    return epoll_wait_for(epoll, events, capacity, timeout, false);
}

void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit)) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit); /* Valgrind refuses, and then the limit stays */
}

void *reallocate(void *memory, size_t size) {
    memory = realloc(memory, size);
    if (!memory) fail("out of memory (%zu more bytes were needed)", size);
    return memory;
}

void *map_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) fail("out of memory (%zu more bytes were needed)", size);
    return memory;
}

/* Without a stream, which would allocate: a signal handler may have interrupted malloc. */
static void say_list(const char *format, va_list arguments) {
    char text[PATH_MAX + 512], line[sizeof text + 2 * KIB];
    vsnprintf(text, sizeof text, format, arguments);
    int length = snprintf(line, sizeof line, "%.1024s: %s\n", program_name, text);
    system_call(SYS_write, STDERR_FILENO, line, length);
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
    finish(1);
}

void finish(int status) {
    if (before_exit) before_exit();
    _exit(status);
}
