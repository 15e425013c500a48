/* SPDX-License-Identifier: GPL-2.0-or-later */
/* How predictable branches are, by the length of history, and how deep a return stack their returns need.
 *
 * A context is a site with so many of the latest outcomes or, for a target, of the latest taken branches.
 * Each length answers with the longest context, up to
 * its own, that has an entry, and a context gets one only when the length below it missed. Entries have tags,
 * and about twice the room of a large core's. What needs more, such as a long request that is the same every time,
 * no core learns either. */
#include "tool.h"

enum { CONTEXT_SET_BITS = 13, CONTEXT_WAYS = 4, BITS_OF_A_TARGET = 3 };
/* Beside it runs a predictor as small as those of cache simulators: two-bit counters, chosen by the last
 * outcomes and the branch's address, and the last target for indirect branches. */
enum { SMALL_HISTORY_BITS = 7, SMALL_ADDRESS_BITS = 7, SMALL_TARGETS = 512 };
enum { UNSEEN, STEADY, VARIED };

struct context {
    UInt tag, guess; /* a two-bit counter, or the last target */
};

static const UChar return_stacks[RETURN_STACKS] = {2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 48, 64, 128};
static UChar stack_holding[256];

static const UChar path_lengths[HISTORIES] = {0, 2, 8, 32, 128};
static const ULong PATH_FACTOR = 0x9e3779b97f4a7c15;
static ULong path_powers[HISTORIES];

static struct context (*contexts)[CONTEXT_WAYS];
/* A branch's entries are fetched into the host's cache while the guest runs on, and looked at with the next. */
static struct {
    UInt outcome;
    Bool waits, is_target, missed;
    ULong keys[HISTORIES];
} pending;

static UChar small_counters[1 << (SMALL_HISTORY_BITS + SMALL_ADDRESS_BITS)];
static Addr small_targets[SMALL_TARGETS];
static UInt small_history;

void branches_start(void)
{
    contexts = zeroed(sizeof *contexts << CONTEXT_SET_BITS);
    for (UInt depth = 0; depth < 256; depth++)
        for (UInt stack = 0; stack < RETURN_STACKS; stack++)
            stack_holding[depth] += return_stacks[stack] < depth;
    for (UInt length = 0; length < HISTORIES; length++) {
        path_powers[length] = 1;
        for (UInt step = 0; step < path_lengths[length]; step++)
            path_powers[length] *= PATH_FACTOR;
    }
}

static inline ULong mixed(ULong bits)
{
    unsigned __int128 product = (unsigned __int128)(bits + 1) * 0x9e3779b97f4a7c15;
    return ((ULong)product ^ (ULong)(product >> 64)) * 0xd6e8feb86659fd93;
}

static inline void remember(UInt outcome, UInt bits)
{
    ULong *history = flow->history;
    history[3] = history[3] << bits | history[2] >> (64 - bits);
    history[2] = history[2] << bits | history[1] >> (64 - bits);
    history[1] = history[1] << bits | history[0] >> (64 - bits);
    history[0] = history[0] << bits | outcome;
}

static inline void extend_path(const struct site *site)
{
    ULong hash = flow->path[flow->path_end++] * PATH_FACTOR + site->address;
    flow->path[flow->path_end] = hash;
}

/* Of the path before the running block's own branch. */
static inline ULong path_of(UInt length)
{
    UChar end = flow->path_end - 1;
    return flow->path[end] - flow->path[(UChar)(end - path_lengths[length])] * path_powers[length];
}

static inline struct context *set_of(ULong key) { return contexts[key >> (64 - CONTEXT_SET_BITS)]; }

/* The next state of a two-bit counter, from a table in a constant. */
static inline UInt counted(UInt counter, UInt taken) { return (0xf990 >> 2 * (4 * taken + counter)) & 3; }

/* Returns whether the guess was wrong. */
static inline Bool learn(UInt *guess, UInt outcome, Bool is_target)
{
    Bool missed = (is_target ? *guess : *guess >> 1) != outcome;
    *guess = is_target ? outcome : counted(*guess, outcome);
    return missed;
}

static void predict_by_history(void)
{
    UInt *misses = pending.is_target ? now.targets : now.directions, outcome = pending.outcome;
    Bool missed = pending.missed;
    for (UInt length = 1; length < HISTORIES; length++) {
        struct context *set = set_of(pending.keys[length]);
        struct context entry = {(UInt)(pending.keys[length] >> 8) | 1, pending.is_target ? outcome : 1 + outcome};
        UInt way = 0;
        while (way < CONTEXT_WAYS - 1 && set[way].tag != entry.tag)
            way++;
        if (set[way].tag == entry.tag) {
            entry = set[way];
            missed = learn(&entry.guess, outcome, pending.is_target);
        } else if (!missed) {
            return; /* no longer context has an entry either */
        }
        for (; way; way--)
            set[way] = set[way - 1];
        set[0] = entry;
        misses[length] += missed;
    }
}

void branches_end_segment(void)
{
    if (pending.waits)
        predict_by_history();
    pending.waits = False;
}

static void predict_varied(struct site *site, UInt outcome, Bool is_target)
{
    if (pending.waits)
        predict_by_history();
    const ULong *history = flow->history;
    ULong *keys = pending.keys;
    site->state = VARIED;
    pending.waits = True;
    pending.outcome = outcome;
    pending.is_target = is_target;
    pending.missed = learn(&site->guess, outcome, is_target);
    (is_target ? now.targets : now.directions)[0] += pending.missed;
    if (is_target) {
        keys[0] = mixed(site->address);
        for (UInt length = 1; length < HISTORIES; length++)
            keys[length] = mixed(keys[length - 1] ^ path_of(length));
    } else {
        keys[1] = mixed(site->address << 4 | (history[0] & 0xf));
        keys[2] = mixed(keys[1] ^ (history[0] & 0xffff));
        keys[3] = mixed(keys[2] ^ history[0]);
        keys[4] = mixed(mixed(mixed(keys[3] ^ history[1]) ^ history[2]) ^ history[3]);
    }
    for (UInt length = 1; length < (pending.missed ? HISTORIES : 3); length++)
        __builtin_prefetch(set_of(keys[length]));
}

static inline void predict(struct site *site, UInt outcome, Bool is_target)
{
    UInt sure = is_target ? outcome : 3 * outcome;
    if (site->state == UNSEEN) {
        site->state = STEADY;
        site->guess = sure;
    } else if (site->state == VARIED || site->guess != sure) {
        predict_varied(site, outcome, is_target);
    }
}

inline void predict_simply(Addr address, UInt taken)
{
    UInt history = small_history & ((1 << SMALL_HISTORY_BITS) - 1);
    UChar *counter = &small_counters[history << SMALL_ADDRESS_BITS | (address & ((1 << SMALL_ADDRESS_BITS) - 1))];
    now.branches++;
    now.branch_misses += *counter >> 1 != taken;
    *counter = (UChar)counted(*counter, taken);
    small_history = small_history << 1 | taken;
}

VG_REGPARM(2) void on_branch(struct site *site, UWord taken)
{
    predict_simply(site->address, (UInt)taken);
    predict(site, (UInt)taken, False);
    remember((UInt)taken, 1);
    if (taken) {
        now.taken_conditionals++;
        extend_path(site);
        note_taken(site);
    }
}

VG_REGPARM(2) void on_indirect(struct site *site, Addr target)
{
    now.branches++;
    now.branch_misses += small_targets[site->address % SMALL_TARGETS] != target;
    small_targets[site->address % SMALL_TARGETS] = target;
    predict(site, (UInt)target, True);
    remember((UInt)(mixed(target) >> (64 - BITS_OF_A_TARGET)), BITS_OF_A_TARGET);
    flow->path[flow->path_end] += target;
}

/* A return is predicted if the stack has room for its call and for the deepest nest of calls inside that. */
void note_transfer(struct site *site, enum transfer transfer)
{
    if (transfer == CALL) {
        flow->depths[++flow->top] = 1;
        flow->fresh++;
    } else if (transfer == RETURN) {
        now.stale_returns += !flow->fresh;
        flow->fresh -= !!flow->fresh;
        UChar depth = flow->depths[flow->top--], *callers = &flow->depths[flow->top];
        now.returns[stack_holding[depth]]++;
        if (depth >= *callers)
            *callers = depth + (depth < 255);
    }
    extend_path(site);
    note_taken(site);
}
