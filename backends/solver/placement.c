/* Set-associative LRU caches of many sizes and ways at once, and the search for addresses that give wanted misses.

   Moving an item changes only the sets that it leaves and joins, so only their touches are simulated again. */
#include "search.h"

/* The caches from this level up are the quickest to try, and rule out most moves. */
enum { MOST_LEVELS = 8, FINE_LEVEL = 2 };
static const double TOGETHER = 5; /* neighbouring sets that one stretch of unknown lines falls on, all or none */
static const double ROUNDING = 1e-12; /* of the running sums, which must not hold back a move that changes nothing */
static const double MOST_GAINED = 0.1; /* of the coarser caches' error, by one move */
static const double HEAT = 0.01;       /* the share by which the first moves may make the error grow */
static const int WAYS[WAY_COUNTS] = {4, 6, 8, 12};

typedef float figures __attribute__((vector_size(MOST_FIGURES * sizeof(float)), aligned(sizeof(float))));

/* What lies between a touch and the line's last: the residents alone, all strangers, or the others too. */
enum { AGAIN, FIRST, FAR, KINDS };

struct set {
    int64_t lines[DEEPEST];              /* the latest first */
    int since[2];                        /* how many of them were touched since the last LAP_END, and OTHER_END */
    int32_t ended[2];                    /* the ends of each kind that it has taken account of */
    figures touches[KINDS][DEEPEST + 1]; /* by depth */
    figures ends[2][DEEPEST + 1];        /* by the lines touched since the last of their kind */
};

struct sums {
    figures misses[WAY_COUNTS], variance[WAY_COUNTS];
};

struct totals {
    double misses[WAY_COUNTS][MOST_FIGURES], variance[WAY_COUNTS][MOST_FIGURES];
};

struct model {
    const struct placement *problem;
    int32_t *position;
    struct set *sets; /* a cache of n sets starts at set n */
    struct sums *kept, *tried;
    bool *is_changed;
    int *changed, changes;
    int32_t *latest, *earlier; /* each item's touches, as a list that counts from 1 */
    figures *ends[2], all_ends[2]; /* the weight of each end of each kind, and their sums */
    /* A bit for each touch, in a row for each set of the fine level. A last row has the laps' ends. */
    uint64_t *rows;
    int64_t words, classes;
};

static inline int64_t line_of(const struct model *model, int64_t now) {
    int32_t item = model->problem->item[now];
    return (int64_t)model->problem->zone[item] * ZONE + model->position[item] + model->problem->line[now];
}

static inline void touch(struct set *set, int64_t line, figures weight) {
    int64_t carried = line;
    int depth = 0;
    for (; depth < DEEPEST; depth++) {
        int64_t found = set->lines[depth];
        set->lines[depth] = carried;
        if (found == line) break;
        carried = found;
    }
    bool first = depth >= set->since[0], far = depth >= set->since[1];
    set->since[0] += first & (set->since[0] < DEEPEST);
    set->since[1] += far & (set->since[1] < DEEPEST);
    set->touches[first + (first & far)][depth] += weight;
}

/* The unknown lines are touched once a lap, each after all that the lap brought to its set.
   Of the laps that have ended since the set's last touch, only the first brought anything. */
static inline void end_laps(const struct model *model, struct set *set, const int32_t *ended) {
    for (int other = 0; other < 2; other++) {
        if (set->ended[other] == ended[other]) continue;
        set->ends[other][set->since[other]] += model->ends[other][set->ended[other]];
        set->since[other] = 0, set->ended[other] = ended[other];
    }
}

/* Those of each depth or more. */
static inline void sum_deeper(const figures *by_depth, figures *deeper) {
    deeper[DEEPEST + 1] = (figures){0};
    for (int depth = DEEPEST; depth >= 0; depth--) deeper[depth] = deeper[depth + 1] + by_depth[depth];
}

/* Of the touches, and of `count` unknown lines of which `own` miss at the ends, in a set with so many ways. */
static inline figures missed_beside(const figures *touches, const figures *ends, int ways, int count, float own) {
    int room = ways - count;
    return touches[room > 0 ? room : 0] + own * ends[room >= 0 ? room + 1 : 0];
}

static void sum_set(const struct model *model, const struct set *set, int level, int index, struct sums *sums) {
    const struct placement *problem = model->problem;
    int row = (level * ZONE + index % ZONE) * (DEEPEST + 1);
    const float *strangers = problem->strangers + row, *residents = problem->residents + row;
    const float *others = problem->others + row, steady = (float)problem->steady;
    figures touches[KINDS][DEEPEST + 2], ends[2][DEEPEST + 2];
    for (int kind = 0; kind < KINDS; kind++) sum_deeper(set->touches[kind], touches[kind]);
    for (int other = 0; other < 2; other++) {
        sum_deeper(set->ends[other], ends[other]);
        ends[other][0] = model->all_ends[other];
    }
    float left = 1;
    for (int count = 0; count <= DEEPEST && left > 1e-3f; left -= others[count++])
        for (int ways = 0; ways <= DEEPEST; ways++)
            touches[FIRST][ways] += others[count] * missed_beside(touches[FAR], ends[1], ways, count, (float)count);
    for (int kind = 0; kind < WAY_COUNTS; kind++) {
        /* Differences from the case without strangers lose no digits when they are squared. */
        figures least = missed_beside(touches[FIRST], ends[0], WAYS[kind], 0, 0), mean = {0}, square = {0}, near = {0};
        left = 1;
        for (int count = 0; count <= DEEPEST && left > 1e-4f; left -= strangers[count++]) {
            figures more = missed_beside(touches[FIRST], ends[0], WAYS[kind], count, (float)count * steady) - least;
            mean += strangers[count] * more;
            square += strangers[count] * more * more;
        }
        for (int count = 0; count <= WAYS[kind] && residents[count] + (count < 2) > 1e-4f; count++)
            near += residents[count] * touches[AGAIN][WAYS[kind] - count];
        sums->misses[kind] = least + mean + near;
        sums->variance[kind] = (square - mean * mean) * steady;
    }
}

static void replace_sums(struct totals *totals, const struct sums *old, const struct sums *new) {
    for (int kind = 0; kind < WAY_COUNTS; kind++)
        for (int figure = 0; figure < MOST_FIGURES; figure++) {
            totals->misses[kind][figure] += (double)new->misses[kind][figure] - old->misses[kind][figure];
            totals->variance[kind][figure] += (double)new->variance[kind][figure] - old->variance[kind][figure];
        }
}

static void mark_changed(struct model *model, int64_t set) {
    if (!model->is_changed[set]) model->is_changed[model->changed[model->changes++] = (int)set] = true;
}

static inline int level_of(const struct placement *problem, int set) {
    return __builtin_clz(problem->first_sets) - __builtin_clz(set);
}

/* The rows that hold the touches of those sets. */
static int rows_of(const struct model *model, const int *sets, int count, const uint64_t **rows) {
    uint64_t classes = 0;
    for (int each = 0; each < count; each++) {
        int in_cache = model->problem->first_sets << level_of(model->problem, sets[each]);
        for (int64_t class = (sets[each] - in_cache) % model->classes; class < model->classes; class += in_cache)
            classes |= 1ull << class;
    }
    int found = 0;
    for (; classes; classes &= classes - 1) rows[found++] = model->rows + __builtin_ctzll(classes) * model->words;
    return found;
}

/* Runs the sets of those levels that were marked from `start` on, and puts their sums in place of the kept ones. */
static void simulate(struct model *model, int start, int lowest, int end, struct totals *by_level) {
    const struct placement *problem = model->problem;
    const int *changed = model->changed + start, count = model->changes - start;
    const uint64_t *rows[ZONE], *ends = model->rows + model->classes * model->words;
    int row_count = rows_of(model, changed, count, rows);
    int32_t ended[2] = {0};
    for (int each = 0; each < count; each++) memset(&model->sets[changed[each]], 0, sizeof *model->sets);
    for (int64_t word = 0; word < model->words && count; word++) {
        uint64_t bits = ends[word];
        for (int row = 0; row < row_count; row++) bits |= rows[row][word];
        for (; bits; bits &= bits - 1) {
            int64_t now = word * 64 + __builtin_ctzll(bits);
            if (problem->item[now] < 0) {
                ended[problem->item[now] == OTHER_END]++;
                continue;
            }
            figures weight = ((const figures *)problem->weight)[now];
            int64_t line = line_of(model, now);
            for (int sets = problem->first_sets << lowest; sets < problem->first_sets << end; sets *= 2) {
                int64_t set = sets + (line & (sets - 1));
                if (!model->is_changed[set]) continue;
                end_laps(model, &model->sets[set], ended);
                touch(&model->sets[set], line + 1, weight); /* 0 is no line */
            }
        }
    }
    for (int each = 0; each < count; each++) {
        int set = changed[each], level = level_of(problem, set);
        end_laps(model, &model->sets[set], ended);
        sum_set(model, &model->sets[set], level, set - (problem->first_sets << level), &model->tried[set]);
        replace_sums(&by_level[level], &model->kept[set], &model->tried[set]);
    }
}

static void end_trial(struct model *model, bool is_kept) {
    for (; model->changes; model->changes--) {
        int set = model->changed[model->changes - 1];
        if (is_kept) model->kept[set] = model->tried[set];
        model->is_changed[set] = false;
    }
}

/* The expected squared error, so a placement that depends on where the unknown lines fall counts as a poor one. */
static double error_of(const struct placement *problem, const struct totals *by_level, int lowest, int end) {
    double error = 0;
    for (int figure = 0; figure < problem->figures; figure++)
        for (int level = lowest; level < end; level++)
            for (int kind = 0; kind < WAY_COUNTS; kind++) {
                int at = (figure * problem->levels + level) * WAY_COUNTS + kind;
                double off = by_level[level].misses[kind][figure] - problem->wanted[at];
                error += (off * off + TOGETHER * by_level[level].variance[kind][figure]) * problem->importance[at];
            }
    return error;
}

static inline void flip(struct model *model, int64_t row, int64_t now) {
    model->rows[row * model->words + now / 64] ^= 1ull << now % 64;
}

static void move_item(struct model *model, int32_t item, int32_t to) {
    for (int32_t next = model->latest[item]; next; next = model->earlier[next - 1]) {
        int64_t line = line_of(model, next - 1);
        flip(model, line & (model->classes - 1), next - 1);
        flip(model, (line + to - model->position[item]) & (model->classes - 1), next - 1);
    }
    model->position[item] = to;
}

/* The error of those levels, now that the item has moved. */
static double try_move(struct model *model, int32_t item, int32_t from, int lowest, int end, struct totals *by_level) {
    const struct placement *problem = model->problem;
    int64_t zone = (int64_t)problem->zone[item] * ZONE, to = model->position[item];
    int start = model->changes;
    for (int sets = problem->first_sets << lowest; sets < problem->first_sets << end; sets *= 2)
        for (int32_t line = 0; line < problem->length[item] && (to - from) % sets; line++) {
            mark_changed(model, sets + (zone + from + line) % sets);
            mark_changed(model, sets + (zone + to + line) % sets);
        }
    simulate(model, start, lowest, end, by_level);
    return error_of(problem, by_level, lowest, end);
}

static inline uint64_t span(int32_t position, int32_t length) { return ~0ull >> (ZONE - length) << position; }

static void search(struct model *model, struct totals *by_level) {
    const struct placement *problem = model->problem;
    const int32_t *position = model->position, levels = problem->levels;
    uint64_t *taken = zeroed(problem->zones, sizeof *taken), random = problem->seed;
    for (int32_t item = 0; item < problem->items; item++)
        taken[problem->zone[item]] |= span(position[item], problem->length[item]);
    double coarse = error_of(problem, by_level, 0, FINE_LEVEL), fine = error_of(problem, by_level, FINE_LEVEL, levels);
    for (int64_t move = 0; move < problem->moves && coarse + fine > CLOSE_ENOUGH; move++) {
        int64_t own = draw_below(&random, problem->touches), other = draw_below(&random, problem->touches);
        int32_t item = problem->item[own];
        if (item < 0 || problem->item[other] < 0 || problem->length[item] == ZONE) continue;
        int32_t length = problem->length[item], from = position[item];
        /* Joining another line's set lets crowds form, which an even choice would seldom find. */
        int32_t to = (int32_t)((line_of(model, other) - problem->line[own]) & (ZONE - 1));
        if (draw_below(&random, 2)) to = (int32_t)draw_below(&random, ZONE - length + 1);
        uint64_t *zone = &taken[problem->zone[item]], others = *zone & ~span(from, length);
        if (to == from || to + length > ZONE || others & span(to, length)) continue;
        move_item(model, item, to);
        struct totals tried[MOST_LEVELS];
        memcpy(tried, by_level, levels * sizeof *tried);
        double warmth = 1 - (double)move / (double)problem->moves;
        double allowed = (coarse + fine) * (1 + HEAT * warmth * warmth * warmth) + ROUNDING;
        double new_fine = try_move(model, item, from, FINE_LEVEL, levels, tried), new_coarse = coarse;
        if (new_fine + (1 - MOST_GAINED) * coarse <= allowed)
            new_coarse = try_move(model, item, from, 0, FINE_LEVEL, tried);
        end_trial(model, new_fine + new_coarse <= allowed);
        if (new_fine + new_coarse > allowed) {
            move_item(model, item, from);
            continue;
        }
        coarse = new_coarse, fine = new_fine;
        *zone = others | span(to, length);
        memcpy(by_level, tried, levels * sizeof *tried);
    }
    free(taken);
}

void place(const struct placement *problem, int32_t *position, double *misses) {
    int end = problem->first_sets << problem->levels, ends = 0;
    for (int64_t now = 0; now < problem->touches; now++) ends += problem->item[now] < 0;
    struct model model = {
        .problem = problem,
        .position = position,
        .sets = zeroed(end, sizeof *model.sets),
        .kept = zeroed(end, sizeof *model.kept),
        .tried = zeroed(end, sizeof *model.tried),
        .is_changed = zeroed(end, sizeof *model.is_changed),
        .changed = zeroed(end, sizeof *model.changed),
        .latest = zeroed(problem->items, sizeof *model.latest),
        .earlier = zeroed(problem->moves ? problem->touches : 0, sizeof *model.earlier),
        .ends = {zeroed(ends, sizeof(figures)), zeroed(ends, sizeof(figures))},
        .words = problem->touches / 64 + 1,
        .classes = problem->moves ? problem->first_sets << FINE_LEVEL : 1,
    };
    model.rows = zeroed((model.classes + 1) * model.words, sizeof *model.rows);
    for (int32_t now = 0, ended[2] = {0}; now < problem->touches; now++) {
        int32_t item = problem->item[now], other = item == OTHER_END;
        flip(&model, item < 0 ? model.classes : line_of(&model, now) & (model.classes - 1), now);
        const figures *weight = (const figures *)problem->weight + now;
        if (item < 0) model.all_ends[other] += model.ends[other][ended[other]++] = *weight;
        else if (problem->moves) model.earlier[now] = model.latest[item], model.latest[item] = now + 1;
    }
    struct totals by_level[MOST_LEVELS] = {0};
    for (int set = problem->first_sets; set < end; set++) mark_changed(&model, set);
    simulate(&model, 0, 0, problem->levels, by_level);
    end_trial(&model, true);
    if (problem->moves) search(&model, by_level);
    for (int figure = 0; figure < problem->figures; figure++)
        for (int level = 0; level < problem->levels; level++)
            for (int kind = 0; kind < WAY_COUNTS; kind++) *misses++ = by_level[level].misses[kind][figure];
    free(model.sets), free(model.kept), free(model.tried), free(model.is_changed), free(model.changed);
    free(model.latest), free(model.earlier), free(model.rows), free(model.ends[0]), free(model.ends[1]);
}
