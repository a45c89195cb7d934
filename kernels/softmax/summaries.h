/* What the files of this folder share: cutting an array into pieces of one block each, bringing one
 * into scratch, and finding the maximum and the sum of each of its lines. */
#pragma once

#include "kernels/softmax/logits.h"

enum { BLOCK_CELLS = 8192 / ELEMENT_BYTES }; /* the aim: two stay in the first-level cache */

/* Where a block starts, and what there is of it within its array. */
typedef struct {
    axis_view first, size;
} piece;

/* In scratch. */
typedef struct {
    element *cells, *exponentials, *maxima, *sums;
} buffers;

static inline int64_t cells_in(axis_view shape) {
    return shape.outer * shape.length * shape.inner;
}

static inline int64_t offset_of(axis_view place, axis_view shape) {
    return (place.outer * shape.length + place.length) * shape.inner + place.inner;
}

static inline axis_view blocks_along(axis_view shape, axis_view block) {
    return (axis_view){divide_up(shape.outer, block.outer), divide_up(shape.length, block.length),
                       divide_up(shape.inner, block.inner)};
}

static inline piece cut_piece(axis_view shape, axis_view block, int64_t item) {
    axis_view counts = blocks_along(shape, block);
    axis_view first = {item / counts.inner / counts.length * block.outer,
                       item / counts.inner % counts.length * block.length,
                       item % counts.inner * block.inner};
    return (piece){first,
                   {smaller(block.outer, shape.outer - first.outer),
                    smaller(block.length, shape.length - first.length),
                    smaller(block.inner, shape.inner - first.inner)}};
}

/* A piece's shape in the buffers. Turning it keeps the order of its lines. */
static inline axis_view as_fetched(const logits *op, axis_view size) {
    return op->turned ? (axis_view){size.inner, size.length, size.outer} : size;
}

buffers buffers_in(void *scratch) PER_VARIANT(buffers_in);

/* Transposes a piece. One of its `outer` and `inner` is 1. */
void turn_piece(element *to, const element *from, axis_view size) PER_VARIANT(turn_piece);

/* Copies a piece of an array to a buffer, where it has the shape as_fetched. */
void fetch_piece(const logits *op, element *to, const element *array, axis_view shape, piece part)
    PER_VARIANT(fetch_piece);

/* Fills in the maxima and sums of a piece's lines. Without summaries, the buffers then have the
 * exponentials of those lines too, whole. */
void measure_lines(const logits *op, const struct work *work, buffers at, piece lines)
    PER_VARIANT(measure_lines);

/* Plans a phase with an item for each block, which works on lines of `length`. */
void plan_blocks(op_plan *plan, phase_function *run, axis_view shape, axis_view block,
                 int64_t length) PER_VARIANT(plan_blocks);

/* Plans one more level of summaries. */
void plan_level(op_plan *plan, logits *op) PER_VARIANT(plan_level);
