/* Making and giving back a worker's belongings. */
#include "belongings.h"

#include <sys/mman.h>
#include <unistd.h>

struct belongings *belongings_create(struct worker *worker) {
    return worker->belongings = map_memory(sizeof(struct belongings) + program.file_count * sizeof(struct openings));
}

void region_grow(struct region *region, size_t size) {
    if (region->start) munmap(region->start, region->size);
    region->size = round_up(larger(size + 1, 2 * region->size), PAGE);
    region->start = map_memory(region->size);
}

void belongings_return(struct worker *worker) {
    struct belongings *belongings = worker->belongings;
    if (!belongings) return;
    for (struct openings *openings = belongings->files; openings < belongings->files + program.file_count; openings++)
        while (openings->count) close(openings->stack[--openings->count].fd);
    while (belongings->mapping_count) {
        struct region mapping = belongings->mappings[--belongings->mapping_count];
        munmap(mapping.start, mapping.size);
    }
}
