/* The matrix of an image's patches, which im2col writes and col2im reads.
 *
 * In either layout it is made of small dense grids, one for each channel and each of something
 * else. In `columns`, a grid holds one tap at every position. In `rows`, it holds every tap at one
 * position. An element's place is symmetric in tap and position, so the second is the first with
 * the two exchanged, and one piece of code serves both. */
#pragma once

#include "kernels/geometry/window.h"

typedef enum { LAYOUT_ROWS, LAYOUT_COLUMNS } patch_layout;

extern const char *const patch_layout_names[];

#define LAYOUT_ARG(state)                                                                \
    ARG(state, layout, ARG_CHOICE, "whether a patch is a row or a column of the matrix", \
        .choices = patch_layout_names)

struct patches {
    patch_layout layout;   /* `rows` for a single window, whose two layouts are the same bytes */
    window sliding;        /* as the arguments give it */
    window grids;          /* its taps pick a grid, and its positions are that grid's elements */
    int64_t windows, taps; /* capped products */
};

bool patches_fit(const window_args *args, pair size, patch_layout layout, struct patches *fitted,
                 td_error *error);

/* The axis as if the input were only `count` of its elements, from `first` on. */
static inline window_axis axis_within(window_axis axis, int64_t first, int64_t count) {
    axis.before += first;
    axis.size = count;
    return axis;
}
