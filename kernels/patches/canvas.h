/* A block of sums in scratch, to which evenly spaced cells are added. Each row is sorted into
 * strands, by column modulo that spacing, so that such cells touch. Strands are whole vectors. */
#pragma once

#include "kernels/movement/blocks.h"

typedef struct {
    element *cells; /* aligned to a vector */
    extent size;
    int64_t strands, strand_step, row_stride, plane_stride, count;
} canvas;

static inline canvas canvas_for(extent size, int64_t spacing, void *cells) {
    int64_t strands = smaller(spacing, size.columns);
    int64_t strand = round_up(divide_up(size.columns, strands), LANES);
    /* An odd count of vectors spreads the planes over the sets of the cache. */
    int64_t plane = (size.rows * strands * strand) | LANES;
    return (canvas){cells, size, strands, strand, strands * strand, plane, size.planes * plane};
}

/* Where a cell is in its plane. */
static inline int64_t canvas_place(const canvas *sums, int64_t row, int64_t column) {
    if (sums->strands > 1)
        column = column % sums->strands * sums->strand_step + column / sums->strands;
    return row * sums->row_stride + column;
}

/* Adds a block with touching columns to part of a canvas. It is slow unless `roomy`, which allows
 * reading LANES elements before and after each row of the source. */
void canvas_add(const block_target *target, const block_source *source, const extent *extents,
                bool roomy) PER_VARIANT(canvas_add);

/* Copies the sums out, in their true order. */
void canvas_write(canvas sums, block_target to) PER_VARIANT(canvas_write);
