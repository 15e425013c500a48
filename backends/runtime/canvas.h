/* A buffer for outgoing messages in which payloads cost nothing.

   It is kept full of filler. A message writes only its framing and steps over its payload; once the
   kernel has the bytes, the framing alone is wiped. */
#ifndef DSLC_CANVAS_H
#define DSLC_CANVAS_H

#include "text.h"

enum { FILLER = 'x', CANVAS_STROKE = 32, FRAMING_ROOM = 256 };

struct canvas {
    char *cursor, *limit, *base;
    struct gap {
        uint32_t start, end;
    } *next_gap, *gaps; /* the payloads, which are still clean */
};

COLD void canvas_grow(struct canvas *canvas, size_t room);

INLINE size_t canvas_used(const struct canvas *canvas) { return (size_t)(canvas->cursor - canvas->base); }

/* Whether `size` bytes and FRAMING_ROOM more fit. */
INLINE bool canvas_fits(const struct canvas *canvas, size_t size) {
    return (uintptr_t)canvas->cursor + size < (uintptr_t)canvas->limit;
}

INLINE char *canvas_reserve(struct canvas *canvas, size_t size) {
    if (unlikely(!canvas_fits(canvas, size))) canvas_grow(canvas, size);
    return canvas->cursor;
}

INLINE void canvas_stroke(char *at) { __builtin_memset(at, FILLER, CANVAS_STROKE); }

/* Leaves `size` bytes of filler at `at`, and returns their end. */
INLINE char *canvas_skip(struct canvas *canvas, char *at, size_t size) {
    canvas_stroke(at); /* covers what the last writer stored past its end */
    if (size > CANVAS_STROKE) {
        uint32_t start = (uint32_t)(at - canvas->base);
        *canvas->next_gap++ = (struct gap){start, start + (uint32_t)size};
    }
    return at + size;
}

INLINE void canvas_fill(char *at, const char *end) {
    do {
        canvas_stroke(at);
        __asm__("" : "+r"(at)); /* or the compiler turns the loop into memset */
    } while ((at += CANVAS_STROKE) < end);
}

INLINE void canvas_wipe(struct canvas *canvas) {
    char *base = canvas->base, *at = base, *end = canvas->cursor + sizeof(bytes16);
    const struct gap *last = canvas->next_gap;
    canvas->cursor = base;
    for (const struct gap *gap = canvas->next_gap = canvas->gaps; gap != last; gap++) {
        canvas_fill(at, base + gap->start);
        at = base + gap->end;
    }
    canvas_fill(at, end);
}

#endif
