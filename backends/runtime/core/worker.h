/* What the runtime keeps for a worker (a thread or a process), a connection and a request. */
#pragma once

#include "core/agenda.h"
#include "core/program.h"
#include "core/trace_context.h"
#include "core/write_buffer.h"

/* What a parser knows of the message that is coming in. */
struct message {
    routine *routine; /* set once the request is complete but for `skip` */
    uint64_t skip;    /* payload bytes to pass over unread */
    union {
        routine *chosen;         /* the routine, while more of the request is to come */
        struct session *session; /* gRPC's */
    };
    const char *key;  /* bytes that the reply repeats */
    uint32_t key_length;
    uint32_t number; /* what the protocol counts down, or an id that the reply repeats */
    uint8_t phase, traits, command;
    uint8_t verdict; /* in place of `routine`, for a reply that a client reads */
};

enum connection_flags {
    PAUSED = 1 << 0,   /* a suspended request must reply before the next is read */
    BACKLOG = 1 << 1,  /* the socket has not taken all that was sent */
    CLOSING = 1 << 2,  /* it reads no more, and closes when its requests and output are done */
    HELD = 1 << 3,     /* `held` has input */
    UNPARSED = 1 << 4, /* ... which the parser has not seen */
    MUTED = 1 << 5,    /* input came while it was paused, so it is not watched */
    ONESHOT = 1 << 6,
    BROKEN = 1 << 7, /* output is dropped */
    PARTED = 1 << 8, /* `on close` has run */
    /* A loop's other descriptors each have a `struct connection` too, their `pollable`, marked by one of these. */
    OWN_LISTENER = 1 << 9,
    OTHERS_LISTENER = 1 << 10,
    BELL = 1 << 11,
    UPSTREAM = 1 << 12,
    SEALED = 1 << 13, /* it has a `tls` */
    STOPPED = PAUSED | BACKLOG | CLOSING,
};

struct buffer {
    char *bytes;
    size_t length, capacity;
};

/* A request without trouble touches only the first cache line. */
struct connection {
    _Alignas(CACHE_LINE) int fd;
    uint32_t flags;
    void *body_state;
    struct message message;

    uint64_t replies_left; /* where the listener has `close_after` */
    uint32_t interest;     /* the epoll events that it is watched for */
    uint32_t position;     /* in the worker's list of watched descriptors */
    uint32_t suspended;
    const struct request *awaited;
    struct buffer held, kept_key;
    struct backlog *backlog;
    struct tls *tls;
    struct connection *next_free;
    struct context context; /* of the request that is coming in */
    const struct traced_handler *traced;
};

/* For a server's parser. */
INLINE struct connection *connection_of(struct message *message) {
    return OWNER_OF(message, struct connection, message);
}

/* The frame of a running routine. Frames are in memory that forked workers share. */
struct request {
    uint32_t resume_at; /* 0 at the start */
    bool replied;
    bool last;                     /* nothing else came with it in one read */
    uint8_t away;                  /* how many hand-offs deep it is */
    bool failed;                   /* for its span */
    struct connection *connection; /* NULL outside any, and while it is away */
    void *body_state;
    int fd; /* the socket that `syscall` steps act on where there is no `connection`, or -1 */
    uint32_t id;
    uint8_t traits;
    routine *routine;
    struct request *next;
    union {
        int64_t delay;               /* SLEEPS */
        const struct group *target;  /* LEAVES */
        struct mailbox *destination; /* RETURNS */
        struct join *join;           /* AWAITS */
    };
    struct connection *home_connection;
    uint64_t slots[]; /* counters, held mutexes, joins and the ways back from hand-offs */
};

/* Replies that wait for the end of the turn: an image, or else the write buffer's next bytes. */
struct deferred_reply {
    struct connection *connection;
    const char *image;
    size_t length;
};

/* A worker has room for few events and deferred replies beside its input, and gets more once a turn fills that. */
enum { FEW_EVENTS = 32, MOST_EVENTS = 512 };

struct worker {
    _Alignas(CACHE_LINE) const struct group *group;
    struct request *frame; /* for the next routine; one that suspends takes it along */
    char *body; /* its own block, for generated code */
    char *input;
    uint64_t random;
    int64_t deadline; /* of the next timer, sleeper or call, or NEVER */
    int epoll;
    uint32_t deferred_count;
    uint32_t deferred_bytes; /* the bytes of the write buffer that deferred replies hold */
    uint16_t room;           /* in `events`, and in `deferred` */
    bool rung, ended;

    struct write_buffer out;
    struct deferred_reply *deferred;
    struct epoll_event *events;
    struct connection *free_connections;

    unsigned index; /* in its group */
    unsigned connections, most_connections;
    unsigned suspended; /* requests that began here and have not ended */
    unsigned sending;   /* an event loop's `send`s that have not ended; if it blocks, whether any is unwritten */
    unsigned handed;    /* connections that it accepted for others */
    uint64_t allocated; /* bytes that the heap has not counted yet */
    struct mailbox *mailbox;
    struct request *free_frames;
    int64_t *timers_due;
    struct agenda sleepers;
    struct watch_list *watched;
    struct syscall_state *syscall_state;
    int first_socket;           /* of a worker that is started for one connection */
    struct request *first_task; /* of one that is started for one request */
    struct worker *next_free;
    struct caller *caller; /* from its first call on */
    int64_t calls_due;     /* when an event loop must look at its calls, or NEVER */
};

/* workers.c */
void workers_start(unsigned replica);
/* Lets the workers go, once the sockets listen. The calling thread becomes one, or supervises. */
void workers_release(void);
_Noreturn void workers_join(void);
void worker_start_for(const struct group *group, int socket, struct request *task);
COLD void worker_make_room(struct worker *worker);
/* How far its data lies from the places of core/places.h. */
size_t worker_shift(const struct group *group, unsigned index);
/* The forked workers that live as long as the service. */
const int *worker_processes(size_t *count);
void workers_stop(void);

/* loop.c and blocking.c */
void loop_run(struct worker *worker);
void blocking_run(struct worker *worker);

/* request.c */
enum { MANY_SUSPENDED = 1024 }; /* a worker with fewer suspended requests never holds anything back */
struct request *frame_acquire(struct worker *worker);
void frame_discard(struct request *request); /* one that was acquired for no worker */
void frames_start(void);
void frames_return(struct worker *worker);
COLD void request_suspend(struct worker *worker, routine *steps, enum outcome outcome);
/* Goes on with a request that slept, or that another worker posted. */
void request_resume(struct worker *worker, struct request *request);

INLINE void routine_run(struct worker *worker, routine *steps, struct connection *connection) {
    struct request *request = worker->frame;
    request->connection = connection;
    request->body_state = connection ? connection->body_state : NULL;
    enum outcome outcome = steps(worker, request);
    if (unlikely(outcome != DONE)) request_suspend(worker, steps, outcome);
}

/* Runs `on accept`, `on close` or a timer, unless too much that began here has not ended. */
void trigger_run(struct worker *worker, routine *steps, struct connection *connection);

/* timers.c */
void timers_set_speed(const volatile double *factor); /* of all groups; it may change while they run */
void timers_start(struct worker *worker);
void timers_add_sleeper(struct worker *worker, struct request *request);
int64_t timers_fire(struct worker *worker, int64_t now);

/* Runs what is due, and returns how long the worker may wait. */
INLINE int64_t timers_run(struct worker *worker) {
    int64_t timeout = worker->group->timeout;
    if (worker->deadline == NEVER) return timeout;
    int64_t now = clock_now();
    if (unlikely(now >= worker->deadline)) return timers_fire(worker, now);
    return (int64_t)smaller(worker->deadline - now, timeout);
}
