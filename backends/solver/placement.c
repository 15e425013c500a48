/* Set-associative LRU caches of many sizes and ways at once, and the search for addresses that give wanted misses.

   Moving an item changes only the sets that it leaves and joins, so only those are simulated again. */
#include "search.h"

enum { MOST_FIGURES = 3, MOST_LEVELS = 8 };
static const double TOGETHER = 5; /* neighbouring sets that one stretch of unknown lines falls on, all or none */
static const double ROUNDING = 1e-12; /* of the running sums, which must not hold back a move that changes nothing */
static const int WAYS[WAY_COUNTS] = {4, 6, 8, 12};

struct set {
    int64_t lines[DEEPEST]; /* the latest first */
    int fresh;              /* how many of them this lap has touched */
    /* Touches by depth. Only a line's first touch in a lap has all unknown lines between it and the one before. */
    float first[MOST_FIGURES][DEEPEST + 1], again[MOST_FIGURES][DEEPEST + 1];
    float ends[MOST_FIGURES][DEEPEST + 1]; /* laps, by the lines that they brought */
};

struct sums {
    double misses[MOST_FIGURES][WAY_COUNTS], variance[MOST_FIGURES][WAY_COUNTS];
};

struct model {
    const struct placement *problem;
    const int32_t *position;
    struct set *sets; /* a cache of n sets starts at set n */
    struct sums *kept, *tried;
    bool *is_changed;
    int *changed, changes;
    uint64_t classes; /* the lowest bits of the changed sets, which rule out most touches at once */
};

static inline void touch(struct set *set, int64_t line, const float *weight, int figures) {
    int64_t carried = line;
    int depth = 0;
    for (; depth < DEEPEST; depth++) {
        int64_t found = set->lines[depth];
        set->lines[depth] = carried;
        if (found == line) break;
        carried = found;
    }
    bool first = depth >= set->fresh;
    set->fresh += first && set->fresh < DEEPEST;
    for (int figure = 0; figure < figures; figure++) (first ? set->first : set->again)[figure][depth] += weight[figure];
}

/* The unknown lines are touched once a lap, each after all that the lap brought to its set. */
static void end_lap(const struct model *model, const float *weight) {
    for (int each = 0; each < model->changes; each++) {
        struct set *set = &model->sets[model->changed[each]];
        for (int figure = 0; figure < model->problem->figures; figure++) set->ends[figure][set->fresh] += weight[figure];
        set->fresh = 0;
    }
}

static void sum_set(const struct placement *problem, const struct set *set, int level, int index, struct sums *sums) {
    int row = (level * ZONE + index % ZONE) * (DEEPEST + 1);
    const double *strangers = problem->strangers + row, *residents = problem->residents + row;
    for (int figure = 0; figure < problem->figures; figure++) {
        double first[DEEPEST + 2] = {0}, again[DEEPEST + 2] = {0}, ends[DEEPEST + 2] = {0};
        for (int depth = DEEPEST; depth >= 0; depth--) {
            first[depth] = first[depth + 1] + set->first[figure][depth];
            again[depth] = again[depth + 1] + set->again[figure][depth];
            ends[depth] = ends[depth + 1] + set->ends[figure][depth];
        }
        for (int kind = 0; kind < WAY_COUNTS; kind++) {
            double mean = 0, square = 0, left = 1;
            for (int count = 0; count <= DEEPEST && left > 1e-4; left -= strangers[count++]) {
                int room = WAYS[kind] - count;
                double missed = first[room > 0 ? room : 0] + count * problem->steady * ends[room >= 0 ? room + 1 : 0];
                mean += strangers[count] * missed;
                square += strangers[count] * missed * missed;
            }
            double near = 0;
            for (int count = 0; count <= WAYS[kind] && residents[count] + (count < 2) > 1e-4; count++)
                near += residents[count] * again[WAYS[kind] - count];
            sums->misses[figure][kind] = mean + near;
            sums->variance[figure][kind] = (square - mean * mean) * problem->steady;
        }
    }
}

static void add_sums(struct sums *to, const struct sums *sums, double sign) {
    for (int figure = 0; figure < MOST_FIGURES; figure++)
        for (int kind = 0; kind < WAY_COUNTS; kind++) {
            to->misses[figure][kind] += sign * sums->misses[figure][kind];
            to->variance[figure][kind] += sign * sums->variance[figure][kind];
        }
}

static void mark_changed(struct model *model, int set) {
    if (model->is_changed[set]) return;
    model->is_changed[model->changed[model->changes++] = set] = true;
    model->classes |= 1ull << (set & (model->problem->first_sets - 1) & 63);
}

/* Runs the trace for the changed sets, and puts their new sums in place of the kept ones in `by_level`. */
static void simulate(struct model *model, struct sums *by_level) {
    const struct placement *problem = model->problem;
    int first_sets = problem->first_sets, end = first_sets << problem->levels;
    for (int each = 0; each < model->changes; each++) memset(&model->sets[model->changed[each]], 0, sizeof *model->sets);
    for (int64_t now = 0; now < problem->touches; now++) {
        int32_t item = problem->item[now];
        const float *weight = problem->weight + now * problem->figures;
        if (item < 0) {
            end_lap(model, weight);
            continue;
        }
        int64_t line = (int64_t)problem->zone[item] * ZONE + model->position[item] + problem->line[now];
        if (!(model->classes >> (line & (first_sets - 1) & 63) & 1)) continue;
        for (int sets = first_sets; sets < end; sets *= 2) {
            int64_t set = sets + (line & (sets - 1));
            if (model->is_changed[set]) touch(&model->sets[set], line + 1, weight, problem->figures); /* 0 is no line */
        }
    }
    for (int each = 0; each < model->changes; each++) {
        int set = model->changed[each], level = __builtin_clz(first_sets) - __builtin_clz(set);
        sum_set(problem, &model->sets[set], level, set - (first_sets << level), &model->tried[set]);
        add_sums(&by_level[level], &model->kept[set], -1);
        add_sums(&by_level[level], &model->tried[set], 1);
    }
}

static void end_trial(struct model *model, bool is_kept) {
    for (; model->changes; model->changes--) {
        int set = model->changed[model->changes - 1];
        if (is_kept) model->kept[set] = model->tried[set];
        model->is_changed[set] = false;
    }
    model->classes = 0;
}

/* The expected squared error, so a placement that depends on where the unknown lines fall counts as a poor one. */
static double error_of(const struct placement *problem, const struct sums *by_level, double *misses) {
    double error = 0;
    for (int figure = 0, at = 0; figure < problem->figures; figure++)
        for (int level = 0; level < problem->levels; level++)
            for (int kind = 0; kind < WAY_COUNTS; kind++, at++) {
                double off = (misses[at] = by_level[level].misses[figure][kind]) - problem->wanted[at];
                error += (off * off + TOGETHER * by_level[level].variance[figure][kind]) * problem->importance[at];
            }
    return error;
}

static inline uint64_t span(int32_t position, int32_t length) { return ~0ull >> (ZONE - length) << position; }

static void mark_move(struct model *model, int32_t item, int32_t from, int32_t to) {
    const struct placement *problem = model->problem;
    int64_t zone = (int64_t)problem->zone[item] * ZONE;
    for (int sets = problem->first_sets; sets < problem->first_sets << problem->levels; sets *= 2)
        for (int32_t line = 0; line < problem->length[item] && (to - from) % sets; line++) {
            mark_changed(model, sets + (zone + from + line) % sets);
            mark_changed(model, sets + (zone + to + line) % sets);
        }
}

static void search(struct model *model, int32_t *position, struct sums *by_level, double *misses) {
    const struct placement *problem = model->problem;
    uint64_t *taken = zeroed(problem->zones, sizeof *taken), random = problem->seed;
    for (int32_t item = 0; item < problem->items; item++)
        taken[problem->zone[item]] |= span(position[item], problem->length[item]);
    double least = error_of(problem, by_level, misses);
    for (int64_t move = 0; move < problem->moves && least > CLOSE_ENOUGH; move++) {
        int32_t item = problem->item[draw_below(&random, problem->touches)];
        int32_t beside = problem->item[draw_below(&random, problem->touches)];
        if (item < 0 || beside < 0) continue;
        int32_t length = problem->length[item], from = position[item];
        /* Joining another item's sets lets crowds form, which an even choice would seldom find. */
        int32_t to = draw_below(&random, 2) ? position[beside] : (int32_t)draw_below(&random, ZONE - length + 1);
        uint64_t *zone = &taken[problem->zone[item]], others = *zone & ~span(from, length);
        if (to == from || to + length > ZONE || others & span(to, length)) continue;
        position[item] = to;
        mark_move(model, item, from, to);
        struct sums tried[MOST_LEVELS];
        memcpy(tried, by_level, sizeof tried);
        simulate(model, tried);
        double error = error_of(problem, tried, misses);
        end_trial(model, error <= least + ROUNDING);
        if (error > least + ROUNDING) {
            position[item] = from;
            continue;
        }
        least = error;
        *zone = others | span(to, length);
        memcpy(by_level, tried, sizeof tried);
    }
    free(taken);
}

void place(const struct placement *problem, int32_t *position, double *misses) {
    int end = problem->first_sets << problem->levels;
    struct model model = {
        .problem = problem,
        .position = position,
        .sets = zeroed(end, sizeof *model.sets),
        .kept = zeroed(end, sizeof *model.kept),
        .tried = zeroed(end, sizeof *model.tried),
        .is_changed = zeroed(end, sizeof *model.is_changed),
        .changed = zeroed(end, sizeof *model.changed),
    };
    struct sums by_level[MOST_LEVELS] = {0};
    for (int set = problem->first_sets; set < end; set++) mark_changed(&model, set);
    simulate(&model, by_level);
    end_trial(&model, true);
    search(&model, position, by_level, misses);
    error_of(problem, by_level, misses);
    free(model.sets), free(model.kept), free(model.tried), free(model.is_changed), free(model.changed);
}
