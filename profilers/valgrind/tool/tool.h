/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the tool's files share. ../records.py reads the records that are declared here. */
#ifndef DSLC_TOOL_H
#define DSLC_TOOL_H

#include "pub_tool_basics.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vkiscnums.h"

enum { WORD_BITS = 3, LINE_BITS = 6, PAGE_BITS = 12, FOOTPRINT_BITS = 16 };
enum { CODE_LEVELS = 15, DATA_LEVELS = 21, UNIFIED_LEVELS = 9, CODE_PAGE_LEVELS = 11, DATA_PAGE_LEVELS = 16 };
enum { WIDER_LEVELS = 2 }; /* caches of 32 and 64 KiB are also tried with 12 ways, as 48 and 96 KiB */
enum { EXPOSED_CODE_LEVELS = 6, EXPOSED_DATA_LEVELS = 10, HISTORIES = 5, BTB_SIZES = 12, RETURN_STACKS = 15 };
enum pattern { SEQUENTIAL, SCATTERED, CHASED, PATTERNS };
enum transfer { NO_TRANSFER, JUMP, CALL, RETURN };

/* The profiler steps through these by writing to the control file. From PHASE_COUNTED on, all is recorded. */
enum { PHASE_OFF, PHASE_WARMING, PHASE_COUNTED };

/* What one thread executed between two system calls, or a piece of that. */
struct segment {
    UInt thread, serial, phase, context;
    UInt instructions, loads, stores, branches, branch_misses, visits;
    UInt connection_lines, shared, foreign, foreign_misses;
    UInt stale_returns; /* from calls that were open during a system call */
    UInt updates, forwarded; /* stores that read first; reads of what a recent store wrote */
    UInt taken_branches, taken_conditionals;
    UInt patterns[PATTERNS], far_patterns[PATTERNS]; /* data misses at 32 KiB, and at 256 KiB */
    UInt clusters;                                   /* of the far ones that are not sequential */
    UInt lines_before, pages_before;                 /* the footprints that first touches of data came upon, summed */
    UInt directions[HISTORIES], targets[HISTORIES];  /* misses, by length of history */
    UInt sites[BTB_SIZES];                           /* misses, from 32 entries up */

    /* These count by the smallest structure that hits, and their last element what hits none. */
    UInt code[CODE_LEVELS + WIDER_LEVELS + 1];       /* from 1 KiB up, 8 ways */
    UInt data[DATA_LEVELS + WIDER_LEVELS + 1];       /* the same, but for connection_lines */
    UInt connection[DATA_LEVELS + WIDER_LEVELS + 1]; /* connection_lines alone */

    UInt unified[UNIFIED_LEVELS + 1];           /* from 256 KiB up, behind split caches of 32 KiB */
    UInt exposed_code[EXPOSED_CODE_LEVELS + 1]; /* what is not sequential, from 8 KiB up */
    UInt exposed_data[EXPOSED_DATA_LEVELS + 1]; /* likewise, from 32 KiB up */
    UInt code_pages[CODE_PAGE_LEVELS + 1];      /* from 8 entries up, 8 ways */
    UInt data_pages[DATA_PAGE_LEVELS + 1];
    UInt returns[RETURN_STACKS + 1];
};

/* An instruction that can jump. Blocks that overlap end in the same one. */
struct site {
    struct site *next;
    Addr address;
    UInt time;     /* when it was last taken */
    UInt guess;    /* what it will do, by its own past alone */
    UChar state;   /* whether it has varied */
};

/* Where a thread has been. */
struct flow {
    ULong history[4];  /* the latest outcome is the first word's lowest bit */
    ULong path[256];   /* a ring: after each taken branch, a rolling hash of all so far */
    UChar depths[256]; /* a ring: for each open call, the deepest nest so far that starts with it */
    UChar top, path_end;
    UInt fresh; /* the open calls that were made since the last system call */
};

/* Guest code that is entered at its start and left at its end. Blocks and sites are small and lie in the order in
 * which they first ran, since the tool's own cache misses are much of its time. */
struct block {
    struct block *next;
    UWord key;
    const UChar *code;
    struct block *finished; /* for a `rep`: a stand-in that runs each time that it ends */
    struct site *site;
    Addr start;
    UInt number;
    UInt runs; /* in the current segment */
    UShort instructions, length;
    UChar transfer; /* the kind of branch that ends it, if that is always taken */
    Bool is_stand_in, counted, written;
};

extern struct segment now;
extern struct flow *flow;     /* of the running thread */
extern ULong executed;        /* instructions, by this process */
extern UInt phase;
extern UInt segments_written; /* by this process */
extern UInt cut_at;           /* instructions, at which the segment ends without a system call */
extern Bool many_threads;
extern UInt connection, connection_turn; /* whose request the running thread works on; 0 for nobody's */
UInt previous_turn_of(UInt connection);

/* A call of the tool's own, which the server never sees. */
static inline Long system_call(Long number, Long first, Long second, Long third, Long fourth)
{
    register Long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third), "r"(r10) : "rcx", "r11", "memory");
    return number;
}

/* caches.c */
void *zeroed(SizeT bytes);
void caches_start(void);
void fetch_lines(ULong first, ULong last);
VG_REGPARM(3) void on_load(Addr address, UWord size, Addr instruction);
VG_REGPARM(3) void on_store(Addr address, UWord size, Addr instruction);
VG_REGPARM(3) void on_update(Addr address, UWord size, Addr instruction);

/* patterns.c */
Bool keeps_stride(Addr instruction, Addr address);
enum pattern note_miss(Addr address, ULong line, Bool strided, Bool far);
void forget_misses(void);

/* branches.c */
void branches_start(void);
void predict_simply(Addr address, UInt taken);
void branches_end_segment(void);
void note_transfer(struct site *site, enum transfer transfer);
VG_REGPARM(2) void on_branch(struct site *site, UWord taken);
VG_REGPARM(2) void on_indirect(struct site *site, Addr target);

/* sites.c */
void sites_start(void);
struct site *site_at(Addr address);
void note_taken(struct site *site);
void sites_end_segment(void);

/* samples.c */
extern const struct block *sampled; /* the running block, while a sample is taken */
extern ULong sample_at;             /* in `executed` */
void sample_block(const struct block *block);
void sample_access(Addr instruction, Addr address, UWord size, Bool writes);

/* blocks.c */
void blocks_start(void);
struct block *block_at(Addr start, UInt length, UInt instructions);
struct block *stand_in_for(const struct block *block);
VG_REGPARM(1) void on_block(struct block *block);
VG_REGPARM(3) void on_repeat(struct block *block, Addr address, UWord ended);
UInt blocks_hottest_loop(void);
void blocks_end_segment(void);
void blocks_write(void);
void blocks_forked(void);

/* calls.c */
void calls_start(UInt port, UInt interval, Bool timed);
void cut_segment(void);
void calls_finish(void);

/* output.c */
enum stream { SEGMENTS, CALLS, PAYLOADS, CODE, COUNTS, SAMPLES, STREAMS };
void output_open(const HChar *folder);
void output_reopen(void);
void output_write(enum stream stream, const void *data, SizeT size);
void output_flush(void);
UInt output_phase(void);

/* instrument.c */
IRSB *instrument(VgCallbackClosure *, IRSB *, const VexGuestLayout *, const VexGuestExtents *, const VexArchInfo *,
                 IRType, IRType);

#endif
