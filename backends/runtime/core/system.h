/* The few things that every part of the runtime asks of the compiler and the kernel. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
/* The linker packs hot functions together, so a request touches few cache lines of code. */
#define HOT __attribute__((hot))
#define COLD __attribute__((cold, noinline))
#define INLINE static inline __attribute__((always_inline))
#define UNUSED __attribute__((unused))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define BIT(number) (UINT64_C(1) << (number) % 64)
#define OWNER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

enum { CACHE_LINE = 64, PAGE = 4096, KIB = 1024, MIB = 1024 * 1024 };

/* Times are nanoseconds. */
#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

#if defined(__aarch64__)
/* Arm's kernel lacks these. The first is its newer form with two more arguments of 0, and `older_call` makes the rest. */
enum { SYS_epoll_wait = SYS_epoll_pwait, SYS_poll = -5, SYS_select, SYS_stat, SYS_access, SYS_readlink };
long older_call(long number, long a, long b, long c, long d, long e);
#endif

/* Defines `dslc_descend`, which makes a system call from within so many calls. The kernel empties a core's stack of
   return addresses, so each of them is mispredicted as it returns. A spec's `syscall_depth` replaces the weak one. */
#if defined(__aarch64__)
#define DESCENT_STEP "str x30, [sp, -16]!\nbl . + 12\nldr x30, [sp], 16\nret\n"
#define DESCENT_END "svc 0\nret\n"
#else
#define DESCENT_STEP "call . + 6\nret\n"
#define DESCENT_END "syscall\nret\n"
#endif
#define DESCENT(binding, depth)                                                                           \
    __asm__(".pushsection .text.descent." #binding ", \"ax\"\n.p2align 2\n." #binding " dslc_descend\n"     \
            ".type dslc_descend, %function\ndslc_descend:\n.rept " #depth " - 1\n" DESCENT_STEP ".endr\n" \
            DESCENT_END ".size dslc_descend, . - dslc_descend\n.popsection")

/* System calls without libc's wrappers, which cost tens of instructions in a threaded process.
   A failure is a negated errno. */
INLINE long system_call6(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__aarch64__)
    if (number < 0) return older_call(number, a, b, c, d, e);
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
    __asm__ volatile("bl dslc_descend" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "x16", "x17", "x30", "memory");
    return x0;
#else
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;
    __asm__ volatile("lea -128(%%rsp), %%rsp\ncall dslc_descend\nlea 128(%%rsp), %%rsp" /* past the red zone */
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#endif
}
#define SYSTEM_CALL_(number, a, b, c, d, e, f, ...) \
    system_call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define system_call(...) SYSTEM_CALL_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

long transfer_vectored(long call, int fd, const void *bytes, size_t length);

/* Reads or writes through any of read, write, recvfrom, sendto and their vectored kin. */
INLINE long transfer(unsigned call, int fd, const void *bytes, size_t length) {
    /* The eight differ in their lowest six bits on both machines. */
    const uint64_t vectored = BIT(SYS_readv) | BIT(SYS_writev) | BIT(SYS_recvmsg) | BIT(SYS_sendmsg);
    if (unlikely(vectored >> call % 64 & 1)) return transfer_vectored(call, fd, bytes, length);
    return system_call(call, fd, bytes, length);
}

INLINE uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
INLINE uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
INLINE uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

int64_t clock_now(void);
void sleep_for(int64_t time);
/* Spends CPU time; time that the thread is descheduled does not count. */
void spin_for(int64_t time);
int epoll_wait_precisely(int epoll, void *events, int capacity, int64_t timeout);

/* epoll_wait, with a timeout (or NEVER) that is rounded up to milliseconds unless `precise`. */
INLINE int epoll_wait_for(int epoll, void *events, int capacity, int64_t timeout, bool precise) {
    long milliseconds = -1;
    if (timeout != NEVER) {
        if (unlikely(precise)) return epoll_wait_precisely(epoll, events, capacity, timeout);
        milliseconds = (long)(((uint64_t)timeout + MILLISECOND - 1) / MILLISECOND);
    }
    return (int)system_call(SYS_epoll_wait, epoll, events, capacity, milliseconds);
}

void raise_descriptor_limit(void);

/* Never NULL: running out of memory ends the program with a message. */
void *reallocate(void *memory, size_t size);
/* Zeroed, page-aligned and not resident until it is touched. */
void *map_memory(size_t size);

extern int this_process;
/* Then closing a socket is not enough: a forked worker may hold a copy. */
extern bool forks_while_serving;

/* Messages go to standard error, after `program_name`. */
extern const char *program_name;
COLD void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
COLD _Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Runs `before_exit`, if there is one, and exits. Safe in a signal handler. */
extern void (*before_exit)(void);
COLD _Noreturn void finish(int status);
