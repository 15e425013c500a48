/* Growing a canvas. */
#include "canvas.h"

#include <string.h>

void canvas_grow(struct canvas *canvas, size_t room) {
    size_t used = canvas_used(canvas), gaps = (size_t)(canvas->next_gap - canvas->gaps);
    size_t capacity = (size_t)(canvas->limit - canvas->base);
    size_t filled = canvas->base ? capacity + FRAMING_ROOM : 0;
    capacity = round_up(larger(used + room + 1, capacity + capacity / 4), KIB);
    size_t size = capacity + FRAMING_ROOM;
    canvas->base = reallocate(canvas->base, size);
    memset(canvas->base + filled, FILLER, size - filled);
    canvas->gaps = reallocate(canvas->gaps, size / CANVAS_STROKE * sizeof *canvas->gaps);
    canvas->cursor = canvas->base + used;
    canvas->limit = canvas->base + capacity;
    canvas->next_gap = canvas->gaps + gaps;
}
