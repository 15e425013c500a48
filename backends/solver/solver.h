/* The models and searches that the compiler solves against. dslc/ir/bodies/models.py says what each computes.
   cffi reads this file too, so it holds declarations only. */

enum { BUCKETS = 192, DEEPEST = 12, WAY_COUNTS = 4, ZONE = 64, MOST_FIGURES = 4 };

void reuse_distances(const int32_t *item, int64_t touches, int32_t items, int32_t *distance);

struct grouping {
    const int32_t *item, *size;
    int64_t touches;
    int32_t items, capacity, caches;
    double unit, flow, resident, away, steady, footprint;
    const double *missed; /* by bucket of distance, then by cache */
    const double *wanted, *importance;
    int64_t moves;
    uint64_t seed;
};
void group(const struct grouping *problem, int32_t *group_of);

enum { LAP_END = -1, OTHER_END = -2 };
struct placement {
    const int32_t *item; /* or else the end of a lap */
    const int64_t *line;
    const float *weight; /* MOST_FIGURES for each touch */
    int64_t touches;
    const int32_t *zone, *length;
    int32_t items, zones, figures, first_sets, levels;
    const float *strangers; /* by level and set of a zone: the chance that it also holds 0, 1... DEEPEST unknown lines */
    const float *residents, *others;
    double steady;
    const double *wanted, *importance; /* by figure, level and count of ways */
    int64_t moves;
    uint64_t seed;
};
void place(const struct placement *problem, int32_t *position, double *misses);

enum { LENGTHS = 5 };
enum { TAKEN = 1, INDIRECT = 2, ENDS_LOOP = 4, SETS_PATTERN = 8 };
struct prediction {
    const int32_t *site, *kind;
    int64_t events;
    const int32_t *varies, *length;
    const uint64_t *pattern;
    int32_t of_targets;
};
void predict(const struct prediction *problem, double *missed);
