/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Cuts execution into segments at system calls, and records the calls with what they moved on connections. */
#include "tool.h"

#include "open_files.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_options.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_vki.h"

/* Of Valgrind's core, which calls it while it handles munmap, so it is safe at a system call. */
extern void VG_(discard_translations)(Addr start, ULong range, const HChar *who);

enum { DESCRIPTORS = 1 << 16, INTERRUPTED = 511, LONGEST_SEGMENT = 1 << 24, MOST_PAYLOAD = 1 << 24 };
enum { LONG_SEGMENT = 4096, PIECES_OF_A_STRETCH = 16 };
enum kind { UNKNOWN, OTHER, CONNECTION };

struct call {
    UInt thread, serial, phase, number;
    Long arguments[6], result, entered, returned, payload, cpu_time;
};

struct thread {
    UInt id, serial, last_call, connection, turn;
    Long entered, cpu_at_entry;
    ULong stretch; /* instructions since its last call, in segments that have ended */
    struct flow flow;
};

struct segment now;
struct flow *flow;
UInt phase, connection, connection_turn, segments_written, cut_at = ~0u;
Bool many_threads;

static struct thread *threads, *running;
static UInt port, turns, interval;
static Bool timed;
static struct {
    UChar kind;
    UInt turn, previous_turn;
} descriptors[DESCRIPTORS];

UInt previous_turn_of(UInt descriptor) { return descriptors[descriptor].previous_turn; }

static Long read_clock(Long clock)
{
    struct vki_timespec time = {0, 0};
    system_call(__NR_clock_gettime, clock, (Long)&time, 0, 0);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static Long clock_now(void) { return read_clock(VKI_CLOCK_MONOTONIC); }
static Long cpu_now(void) { return timed ? read_clock(VKI_CLOCK_THREAD_CPUTIME_ID) : 0; }

/* Natively these never enter the kernel, but Valgrind hides the vDSO. */
static Bool is_clock(UInt number)
{
    return number == __NR_clock_gettime || number == __NR_gettimeofday || number == __NR_time || number == __NR_getcpu;
}

static Bool reads(UInt number)
{
    return number == __NR_read || number == __NR_readv || number == __NR_recvfrom || number == __NR_recvmsg;
}

static Bool writes(UInt number)
{
    return number == __NR_write || number == __NR_writev || number == __NR_sendto || number == __NR_sendmsg;
}

static Bool waits(UInt number)
{
    return number == __NR_epoll_wait || number == __NR_epoll_pwait || number == __NR_poll || number == __NR_ppoll ||
           number == __NR_select || number == __NR_pselect6;
}

static Bool is_connection(UWord descriptor)
{
    if (descriptor >= DESCRIPTORS)
        return False;
    if (descriptors[descriptor].kind == UNKNOWN) {
        struct vki_sockaddr_in6 address = {0};
        Int length = sizeof address;
        Bool named = system_call(__NR_getsockname, (Long)descriptor, (Long)&address, (Long)&length, 0) == 0;
        Bool internet = address.sin6_family == VKI_AF_INET || address.sin6_family == VKI_AF_INET6;
        /* A Unix socket has a name only if it was accepted, and the skeleton has refused any but the profiled one. */
        Bool local = address.sin6_family == VKI_AF_UNIX && length > (Int)sizeof address.sin6_family;
        Bool served = local || (internet && __builtin_bswap16(address.sin6_port) == port);
        descriptors[descriptor].kind = named && served ? CONNECTION : OTHER;
    }
    return descriptors[descriptor].kind == CONNECTION;
}

/* Segments between the same two calls, of about the same length and in the same loop mostly run the same code. */
static void end_segment(UInt next_call)
{
    UInt octave = 31 - (UInt)__builtin_clz(now.instructions | 4);
    UInt length = 2 * octave + (now.instructions >> (octave - 1) & 1);
    UInt loop = interval && now.instructions >= LONG_SEGMENT ? blocks_hottest_loop() : 0;
    now.context = loop << 25 | (running->last_call & 511) << 16 | (next_call & 511) << 7 | length;
    now.phase = phase;
    blocks_end_segment();
    branches_end_segment();
    sites_end_segment();
    if (phase >= PHASE_COUNTED && now.instructions) {
        output_write(SEGMENTS, &now, sizeof now);
        segments_written++;
    }
    running->stretch += now.instructions;
    VG_(memset)(&now, 0, sizeof now);
    now.thread = running->id;
    now.serial = running->serial;
}

/* The interval grows with the stretch, so that a long computation leaves few records. */
static void schedule_cut(void)
{
    ULong grown = running->stretch / PIECES_OF_A_STRETCH;
    if (interval)
        cut_at = grown < interval ? interval : grown < LONGEST_SEGMENT ? (UInt)grown : LONGEST_SEGMENT;
}

void cut_segment(void)
{
    end_segment(INTERRUPTED);
    schedule_cut();
}

static void resume(struct thread *thread)
{
    forget_misses();
    if (thread != running || now.instructions > LONGEST_SEGMENT) {
        if (now.instructions)
            end_segment(INTERRUPTED);
        many_threads |= running && thread != running;
        running = thread;
    }
    if (!thread->id)
        thread->id = (UInt)system_call(__NR_gettid, 0, 0, 0, 0);
    now.thread = thread->id;
    now.serial = thread->serial;
    flow = &thread->flow;
    connection = thread->connection;
    connection_turn = thread->turn;
    schedule_cut();
}

static void on_resume(ThreadId id, ULong blocks_done)
{
    (void)blocks_done;
    resume(&threads[id]);
}

/* Loads whose values go unused are kept only while they are simulated, which makes a set-up quicker. */
static void enter_phase(UInt next)
{
    phase = next;
    VG_(clo_px_file_backed) = phase == PHASE_OFF ? VexRegUpdAllregsAtMemAccess : VexRegUpdAllregsAtEachInsn;
}

static void follow_phase(void)
{
    UInt next = output_phase();
    if (next == phase)
        return;
    blocks_write();
    output_flush();
    if ((next == PHASE_OFF) != (phase == PHASE_OFF))
        VG_(discard_translations)(0x1000, ~0xfffull, "dslc");
    enter_phase(next);
}

static Long write_payload(UInt number, const UWord *arguments, Long bytes)
{
    struct vki_iovec whole = {(void *)arguments[1], (SizeT)bytes};
    const struct vki_iovec *part = &whole;
    if (number == __NR_readv || number == __NR_writev)
        part = (const struct vki_iovec *)arguments[1];
    else if (number == __NR_recvmsg || number == __NR_sendmsg)
        part = ((const struct vki_msghdr *)arguments[1])->msg_iov;
    for (Long left = bytes; left > 0; left -= (Long)part++->iov_len)
        output_write(PAYLOADS, part->iov_base, part->iov_len < (SizeT)left ? part->iov_len : (SizeT)left);
    return bytes;
}

static void write_call(const struct thread *thread, UInt number, const UWord *arguments, Long result, Bool has_payload,
                       Long cpu_time)
{
    /* Before counting starts, only calls that change threads or descriptors are of use. */
    if (phase < PHASE_COUNTED && (reads(number) || writes(number) || waits(number) || number == __NR_futex))
        return;
    struct call call = {thread->id, thread->serial, phase, number, {0}, result, thread->entered, clock_now(), -1, cpu_time};
    VG_(memcpy)(call.arguments, arguments, sizeof call.arguments);
    if (has_payload && result <= MOST_PAYLOAD)
        call.payload = write_payload(number, arguments, result);
    output_write(CALLS, &call, sizeof call);
}

void calls_finish(void)
{
    if (running)
        end_segment(INTERRUPTED);
    blocks_write();
    output_flush();
}

static void before_call(ThreadId id, UInt number, UWord *arguments, UInt count)
{
    (void)count;
    if (is_clock(number))
        return;
    resume(&threads[id]);
    end_segment(number);
    flow->fresh = 0;
    running->entered = clock_now();
    if (number == __NR_exit || number == __NR_exit_group)
        write_call(running, number, arguments, 0, False, 0);
    if (number == __NR_execve || number == __NR_execveat)
        calls_finish();
    before_change_of_user(number);
    before_limit_call(number, arguments);
    running->cpu_at_entry = cpu_now();
}

/* A thread works for a connection from reading or writing it until it turns to another, or waits. */
static void follow_connection(struct thread *thread, UInt number, UInt descriptor, Bool moved)
{
    if (moved && reads(number)) {
        descriptors[descriptor].previous_turn = descriptors[descriptor].turn;
        descriptors[descriptor].turn = ++turns;
    }
    if (moved || waits(number)) {
        thread->connection = moved ? descriptor : 0;
        thread->turn = moved ? descriptors[descriptor].turn : 0;
    }
}

static void after_call(ThreadId id, UInt number, UWord *arguments, UInt count, SysRes outcome)
{
    (void)count;
    if (is_clock(number))
        return;
    struct thread *thread = &threads[id];
    Long cpu_time = cpu_now() - thread->cpu_at_entry;
    after_limit_call();
    resume(thread);
    follow_phase();
    Long result = sr_isError(outcome) ? -(Long)sr_Err(outcome) : (Long)sr_Res(outcome);
    Bool moved = result > 0 && (reads(number) || writes(number)) && is_connection(arguments[0]);
    write_call(thread, number, arguments, result, moved, cpu_time);
    follow_connection(thread, number, (UInt)arguments[0], moved);
    UWord changed = number == __NR_close ? arguments[0] : number == __NR_dup2 || number == __NR_dup3 ? arguments[1] : DESCRIPTORS;
    if (changed < DESCRIPTORS)
        descriptors[changed].kind = UNKNOWN;
    thread->serial++;
    thread->stretch = 0;
    thread->last_call = number;
    resume(thread);
}

static void on_new_thread(ThreadId parent, ThreadId child)
{
    (void)parent;
    if (running == &threads[child] && now.instructions)
        end_segment(INTERRUPTED);
    threads[child] = (struct thread){0};
}

static void in_forked_child(ThreadId id)
{
    output_reopen();
    blocks_forked();
    threads[id].id = 0;
    segments_written = 0;
    many_threads = False;
}

void calls_start(UInt served_port, UInt backup_interval, Bool times_calls)
{
    port = served_port;
    interval = backup_interval;
    timed = times_calls;
    enter_phase(output_phase());
    threads = VG_(calloc)("dslc.threads", VG_N_THREADS, sizeof *threads);
    VG_(needs_syscall_wrapper)(before_call, after_call);
    VG_(track_start_client_code)(on_resume);
    VG_(track_pre_thread_ll_create)(on_new_thread);
    VG_(atfork)(NULL, NULL, in_forked_child);
}
