/* Making the image of a constant reply, the first time that it is sent. */
#include <stdlib.h>
#include <string.h>

#include "steps.h"

void image_make(struct worker *worker, struct request *request, struct image *image, reply_writer *write,
                const struct reply *reply, size_t size, size_t elements) {
    if (worker->parcel_count) output_send_parcels(worker);
    write(worker, request, reply, size, elements);
    size_t length = canvas_used(&worker->canvas);
    char *bytes = memcpy(reallocate(NULL, length), worker->canvas.base, length);
    canvas_wipe(&worker->canvas);
    image->length = length;
    if (!atomic_compare_exchange_strong(&image->bytes, &(const char *){NULL}, bytes)) free(bytes); /* another was first */
}
