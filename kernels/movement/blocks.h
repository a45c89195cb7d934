/* Moving a block of elements between two layouts. One call covers many rows of many planes, so
 * short rows cost little more than their elements. Only the elements of the block are touched. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/simd/simd.h"
#include "kernels/simd/variant.h"

typedef struct {
    int64_t planes, rows, columns;
} extent;

/* Strides are in elements. Those of a source may be 0, to repeat an element, or negative, to
 * mirror. */
typedef struct {
    const element *data;
    int64_t plane_stride, row_stride, column_stride;
} block_source;

typedef struct {
    element *data;
    int64_t plane_stride, row_stride;
} block_target;

/* The two do not overlap. */
void copy_block(block_target to, block_source from, extent size) PER_SIZE(copy_block);

void clear_block(block_target to, extent size) PER_SIZE(clear_block);

static inline block_target target_at(block_target to, int64_t row, int64_t column) {
    to.data += row * to.row_stride + column;
    return to;
}

static inline block_source source_of(block_target written) {
    return (block_source){written.data, written.plane_stride, written.row_stride, 1};
}

/* Exchanges rows and planes where the loop over rows would cost more than their
 * elements. */
ALWAYS_INLINE void lengthen_inner_loop(block_target *to, block_source *from, extent *size) {
    if (size->planes <= size->rows || size->rows > (size->columns > LANES ? 1 : 3))
        return;
    *to = (block_target){to->data, to->row_stride, to->plane_stride};
    *from = (block_source){from->data, from->row_stride, from->plane_stride, from->column_stride};
    *size = (extent){size->rows, size->planes, size->columns};
}

/* Work that goes over its result several times does so in bands, which stay in the first-level
 * cache: some whole planes of a tile, or some of its rows. */
enum { BAND_ELEMENTS = (12 << 10) / ELEMENT_BYTES };

/* Rows up to this width are padded faster in a pass for the inside and one for each border, than in
 * one pass that does all three in each row. */
enum { NARROW_ROW = 64 / ELEMENT_BYTES };

typedef struct {
    int64_t plane; /* counted from the tile's first */
    int64_t row, column;
    extent size;
    block_target output;
} band;

/* Moves on to the next band of about `elements`. A zeroed band comes before the first. */
static inline bool next_band(const struct tile *tile, int64_t elements, band *at) {
    int64_t plane_elements = tile->rows * tile->columns, end = tile->row + tile->rows;
    if (at->size.planes == 0) {
        *at = (band){0, tile->row, tile->column, {1, 0, tile->columns}};
        at->output = (block_target){tile->output, plane_elements, tile->columns};
    }
    at->output.data += at->size.planes * at->size.rows * tile->columns;
    at->row += at->size.rows;
    if (at->row == end) {
        at->plane += at->size.planes;
        at->row = tile->row;
    }
    at->size.planes = clamp(elements / plane_elements, 1, tile->planes - at->plane);
    at->size.rows = clamp(elements / tile->columns, 1, end - at->row);
    return at->plane < tile->planes;
}
