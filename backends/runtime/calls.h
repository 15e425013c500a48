/* How `syscall` steps are defined. Each makes its one call, and ignores the result as a clone has no use for it. */
#ifndef DSLC_CALLS_H
#define DSLC_CALLS_H

#include "belongings.h"
#include "steps.h"

#define CALL_STEP(name)                                                                                                \
    call_step call_##name;                                                                                             \
    HOT void call_##name(struct worker *worker UNUSED, struct request *request UNUSED, const struct file *file UNUSED, \
                         size_t size UNUSED, uint64_t offset UNUSED)

/* A step that is nothing but the call, with these arguments. */
#define PLAIN_CALL(name, ...) \
    CALL_STEP(name) { system_call(SYS_##name, __VA_ARGS__); }

#endif
