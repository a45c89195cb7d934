/* Resizes uint8 pictures whose channels are interleaved, and may pad and normalise them on the way.
 * The result is planar, and has the bits that the separable passes give for a planar copy.
 *
 *     source row -> (reader) -> vertical pass -> horizontal pass -> round -> (normalise) -> result
 *
 * It works a row at a time, and touches only the source rows that have taps. */
#pragma once

#include "kernels/separable/filter.h"
#include "kernels/simd/variant.h"

/* A pixel's channels lie within this many bytes. */
enum { PIXEL_BYTES = 4 };

/* Part of a row of a picture that is not interleaved in memory. */
struct pixel_run {
    const void *const *inputs;
    int64_t row;
    int64_t next_row; /* one that will be read soon, to prefetch */
    range columns;    /* starts at an even one */
};

/* Writes PIXEL_BYTES for each pixel, with channel c in byte c. It may run over by a vector. */
typedef void pixel_reader(const void *state, const struct pixel_run *run, uint8_t *to);

/* Each list has one number, or one for each channel. */
typedef struct {
    number_list mean, std;
} normalization;

static inline float number_for_channel(number_list list, int64_t channel) {
    return (float)list.items[list.count == 1 ? 0 : channel];
}

/* The FIRST_MEMBER of an operator's state. */
struct pixel_resizer {
    axis_map down, across; /* for which has_few_taps holds */
    /* Optional, for a single picture. Without it, the source is the first input. */
    pixel_reader *read;
    sides pads; /* none is negative */
    uint8_t pad_value;
    normalization scaling; /* for a float32 result */

    /* plan_pixel_resizer fills in the rest. */
    view source;
    int64_t channel_stride, row_stride, pixel_stride;
    bool is_planar, is_normalized, is_nontemporal;
    struct partition partition;
};

/* Whether a picture [..., C, H, W] is a view whose pixels can be read in place. */
bool has_interleaved_pixels(const view *picture) PER_ISA(has_interleaved_pixels);

/* The result has its shape and dtype. A source that is neither interleaved nor made of contiguous
 * rows is copied first. */
void plan_pixel_resizer(struct pixel_resizer *resizer, op_plan *plan) PER_ISA(plan_pixel_resizer);
