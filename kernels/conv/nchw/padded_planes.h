/* Copies the pixels under some windows to scratch, laid out so that each tap of consecutive
 * positions is a plain vector load: padding is written out, and a stride of 2 is split into even
 * and odd columns. */
#pragma once

#include "kernels/conv/nchw/convolution.h"

enum {
    STENCIL_ROWS = 8,          /* positions are padded in multiples of this many rows */
    STENCIL_WEIGHTS = 1 << 14, /* in a filter, at most */
    STENCIL_REACH = 1024,
    PADDED_BYTES = 256 << 10,
};

typedef struct {
    element *data;
    int64_t plane_stride;
    int64_t position_stride; /* from a row of positions to the next */
    pair kernel;
    int64_t tap_count;
    bool taps_follow_positions; /* a row of taps down is as far as a row of positions down */
    int64_t tap_row_stride;
    int32_t tap_columns[STENCIL_REACH]; /* from a position to the taps of its first row */

    /* The pixels that are copied, and where to. */
    range rows, columns;
    int64_t width, row_stride;
    int64_t starts[2]; /* of the first column, and of the second */
    int64_t stride, spread;
} padded_planes;

/* The most positions to pad at a time, or zeros if the layer does not suit a stencil. Input
 * pixels are put `spread` apart. */
pair stencil_limits(const conv_shape *shape, pair spread) PER_VARIANT(stencil_limits);

/* Lays out and clears room for `planes`. The padding outlasts each copy_padded_plane. */
void prepare_padded_planes(padded_planes *padded, element *data, const window *fitted, pair spread,
                           int64_t planes) PER_VARIANT(prepare_padded_planes);

void copy_padded_plane(const padded_planes *padded, int64_t number, const element *plane)
    PER_VARIANT(copy_padded_plane);

/* Estimates the time for a stencil over `size` positions of one image and group. */
double stencil_ns(const window *fitted, pair size, int64_t inputs, int64_t outputs)
    PER_VARIANT(stencil_ns);
