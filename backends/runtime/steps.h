/* What the routines that the compiler writes are made of: one call here for each operation of the IR. */
#ifndef DSLC_STEPS_H
#define DSLC_STEPS_H

#include "protocol.h"
#include "random.h"
#include "shared.h"

/* Where in a file a call acts, unless that is a fixed offset. */
#define AT_RANDOM UINT64_MAX
#define IN_SEQUENCE (UINT64_MAX - 1)

/* The `syscall` steps are each a function `call_NAME` of this type. */
typedef void call_step(struct worker *worker, struct request *request, const struct file *file, size_t size,
                       uint64_t offset);

/* Opens what such steps act on outside any connection. */
void calls_start(void);

INLINE void step_compute(struct worker *worker, struct request *request, body_fn *body, uint64_t instructions) {
    body(worker->body, (int64_t)instructions, request->body_state);
}

/* `threshold` is the share of 2^64. */
INLINE bool step_chance(struct worker *worker, uint64_t threshold) { return random_next(&worker->random) < threshold; }

INLINE void step_lock(struct worker *worker, uint64_t *slot, unsigned first, unsigned stripes) {
    *slot = first + (stripes > 1 ? random_below(&worker->random, stripes) : 0);
    mutex_lock(&step_mutexes[*slot].mutex);
}

INLINE void step_unlock(const uint64_t *slot) { mutex_unlock(&step_mutexes[*slot].mutex); }

INLINE enum outcome step_sleep(struct request *request, uint32_t resume_at, uint64_t time) {
    request->resume_at = resume_at;
    request->delay = (int64_t)time;
    return SLEEPS;
}

INLINE enum outcome step_leave(struct worker *worker, struct request *request, uint32_t resume_at, uint64_t *slot,
                               const struct group *target) {
    request->resume_at = resume_at;
    request->target = target;
    *slot = (uintptr_t)worker->mailbox;
    return LEAVES;
}

INLINE enum outcome step_return(struct request *request, uint32_t resume_at, const uint64_t *slot) {
    request->resume_at = resume_at;
    request->destination = (struct mailbox *)(uintptr_t)*slot;
    return RETURNS;
}

/* For `close_after`. It comes before the reply, which may have to announce the close. */
INLINE void step_count_reply(struct request *request) {
    if (!--request->connection->replies_left) hang_up(request);
}

/* A reply that is always the same, kept whole so that sending it touches none of its bytes. */
struct image {
    const char *_Atomic bytes;
    atomic_size_t length;
};

COLD void image_make(struct worker *worker, struct request *request, struct image *image, reply_writer *write,
                     const struct reply *reply, size_t size, size_t elements);

/* Sends such a reply, unless others go with it. `images` has one for each value of the request's traits under
   `variants`; `alone` is whether it may go without the replies to later requests of the same read. */
INLINE void step_constant_reply(struct worker *worker, struct request *request, struct image *images, unsigned variants,
                                bool alone, reply_writer *write, const struct reply *reply, size_t size, size_t elements) {
    struct connection *connection = request->connection;
    unsigned traits = variants ? connection->message.traits : 0;
    if (!(alone || request->last) || output_waits(worker) || unlikely(traits & LAST_MESSAGE) ||
        (variants && unlikely(connection->flags & CLOSING))) {
        write(worker, request, reply, size, elements);
        return;
    }
    struct image *image = &images[(traits & variants) / 2];
    if (unlikely(!image->bytes)) image_make(worker, request, image, write, reply, size, elements);
    if (worker->group->defers_replies) output_defer(worker, (struct parcel){connection, image->bytes, image->length});
    else output_write(worker, connection, worker->group->write_call, image->bytes, image->length);
}

/* Sends the replies that wait on the canvas. */
INLINE void step_send(struct worker *worker, struct request *request, unsigned call, size_t pieces) {
    if (output_waits(worker)) output_send_split(worker, request->connection, call, pieces);
}

#endif
