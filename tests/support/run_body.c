/* Runs one generated body without a server: first to warm the caches, then with callgrind counting. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>
#include <valgrind/callgrind.h>

#include "body.h"

body_fn BODY;

int main(int argc, char **argv)
{
    if (argc != 4 || !bodies_start(1))
        return 2;
    /* Each CPU has its own place in the code, and callgrind has one cache for all. */
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    long instructions = atol(argv[1]), warm = atol(argv[2]), counted = atol(argv[3]);
    struct body_thread *thread = body_thread_acquire();
    void *connection = body_connection_acquire();
    CALLGRIND_START_INSTRUMENTATION;
    for (long run = 0; run < warm; run++)
        BODY(thread, instructions, connection);
    CALLGRIND_ZERO_STATS;
    for (long run = 0; run < counted; run++)
        BODY(thread, instructions, connection);
    CALLGRIND_TOGGLE_COLLECT;
    return 0;
}
