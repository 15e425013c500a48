/* Runs one generated body without a server: first to warm the caches, then with callgrind counting. */
#include <stdlib.h>
#include <valgrind/callgrind.h>

#include "body.h"

body_fn BODY;

int main(int argc, char **argv)
{
    if (argc != 4 || !bodies_start(1))
        return 2;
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
