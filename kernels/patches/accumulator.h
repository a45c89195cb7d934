/* A block of sums in scratch, to which evenly spaced elements are added. Each row is split into
 * subrows, by column modulo that spacing, so that such elements are contiguous. A subrow is a whole
 * number of vectors. */
#pragma once

#include "kernels/movement/blocks.h"

typedef struct {
    element *data; /* aligned to a vector */
    extent size;
    int64_t subrows, subrow_stride, row_stride, plane_stride, count;
} accumulator;

static inline accumulator accumulator_for(extent size, int64_t spacing, void *data) {
    int64_t subrows = smaller(spacing, size.columns);
    int64_t subrow = round_up(divide_up(size.columns, subrows), LANES);
    /* An odd count of vectors spreads the planes over the sets of the cache. */
    int64_t plane = (size.rows * subrows * subrow) | LANES;
    return (accumulator){data, size, subrows, subrow, subrows * subrow, plane, size.planes * plane};
}

/* Where an element is in its plane. */
static inline int64_t accumulator_offset(const accumulator *sums, int64_t row, int64_t column) {
    if (sums->subrows > 1)
        column = column % sums->subrows * sums->subrow_stride + column / sums->subrows;
    return row * sums->row_stride + column;
}

/* Adds a block with contiguous columns to part of an accumulator. It is slow unless `may_overread`
 * allows reading LANES elements before and after each row of the source. */
void accumulator_add(const block_target *target, const block_source *source, const extent *extents,
                     bool may_overread) PER_VARIANT(accumulator_add);

/* Copies the sums out, in their true order. */
void accumulator_write(accumulator sums, block_target to) PER_VARIANT(accumulator_write);
