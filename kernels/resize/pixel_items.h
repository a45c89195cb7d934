/* The work of a pixel_resizer, which pixels.c plans. */
#pragma once

#include "kernels/resize/pixels.h"

enum { MAX_ROW_BYTES = 8704 }; /* of the source, under an item */

static inline bool is_read_in_place(const struct pixel_resizer *resizer) {
    return !resizer->read && !resizer->is_planar;
}

static inline int64_t result_bytes(const struct pixel_resizer *resizer) {
    return resizer->is_normalized ? sizeof(element) : 1;
}

/* The state is the resizer, and an item is a box of its partition. */
phase_function run_pixel_items PER_ISA(run_pixel_items);
