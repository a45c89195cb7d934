/* Passes over a block of lines that stays in the cache: reducing each line to a number, and mapping
 * each element with its line's numbers.
 *
 * The lines are either contiguous rows, with vectors along them, or neighbouring columns, with
 * vectors across them. A pass is written once for both, as a function of `pass_operands`. A line's
 * bits do not depend on the other lines of its block. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/reduce/vectors.h"

enum { MAX_BLOCK_COLUMNS = 1024 / ELEMENT_BYTES };

/* Numbers for each line of a block. The first three summarise the line; see `line_summary`. */
struct line_stats {
    element pivot[MAX_BLOCK_COLUMNS], offset[MAX_BLOCK_COLUMNS], sum[MAX_BLOCK_COLUMNS];
    element scale[MAX_BLOCK_COLUMNS], shift[MAX_BLOCK_COLUMNS];
};

struct line_block {
    int64_t lines; /* up to LANES rows, or MAX_BLOCK_COLUMNS columns */
    int64_t length;
    int64_t first_line, first_step; /* its place among all lines, and along them */
    bool is_columns;
    const element *x;
    int64_t row_offsets[LANES]; /* in x */
    int64_t x_stride;           /* along a column */
    element *y;                 /* may be x */
    int64_t y_stride;           /* from row to row, or along a column */
    element *spare; /* room for a block of whole lines, in whole vectors; laid out as `y` is */
    int64_t spare_stride;
    const element *weight, *bias; /* optional, with an element for each of its steps */
    /* What to prefetch: the next block's input, laid out as x, and this one's result, as y. */
    const element *next_x, *result;
    struct line_stats *stats;
    const struct work *work;
};

typedef void block_function(const void *state, struct line_block *block);

typedef struct {
    vec x, pivot, offset, scale, shift;
    int64_t step;  /* along the block, of the first lane */
    int64_t count; /* of the lanes that are steps of a row; 0 for columns */
    const element *weight, *bias;
} pass_operands;

typedef vec map_function(pass_operands operands);

/* The elements of `weight` or `bias` that belong to the operands. */
ALWAYS_INLINE vec load_per_step(const element *values, pass_operands operands) {
    return operands.count ? vec_load_up_to(values + operands.step, operands.count)
                          : vec_splat(values[operands.step]);
}

ALWAYS_INLINE pass_operands row_operands(const struct line_block *block, int64_t row) {
    const struct line_stats *stats = block->stats;
    return (pass_operands){.pivot = vec_splat(stats->pivot[row]),
                           .offset = vec_splat(stats->offset[row]),
                           .scale = vec_splat(stats->scale[row]),
                           .shift = vec_splat(stats->shift[row]),
                           .weight = block->weight,
                           .bias = block->bias};
}

ALWAYS_INLINE pass_operands column_operands(const struct line_block *block, int64_t column) {
    const struct line_stats *stats = block->stats;
    return (pass_operands){.pivot = vec_load(stats->pivot + column),
                           .offset = vec_load(stats->offset + column),
                           .scale = vec_load(stats->scale + column),
                           .shift = vec_load(stats->shift + column),
                           .weight = block->weight,
                           .bias = block->bias};
}

/* Maps `count` steps of a row, at most LANES, and stores a whole vector unless `y` is NULL. */
ALWAYS_INLINE vec map_steps(map_function *map, pass_operands operands, const element *x, element *y,
                            int64_t step, int64_t count) {
    operands.x = vec_load_up_to(x + step, count);
    operands.step = step;
    operands.count = count;
    vec mapped = map(operands);
    if (y)
        vec_store(y + step, mapped);
    return mapped;
}

/* A pass that computes much and reads only the cache asks for the memory that the next will need.
 */
typedef enum { PASS_PLAIN, PASS_PREFETCHES } pass_kind;

typedef struct {
    const element *x, *y;
} prefetch_streams;

ALWAYS_INLINE void prefetch_at(pass_kind kind, prefetch_streams ahead, int64_t x_offset,
                               int64_t y_offset) {
    if (kind == PASS_PREFETCHES) {
        __builtin_prefetch(ahead.x + x_offset, 0, 2);
        __builtin_prefetch(ahead.y + y_offset, 0, 2);
    }
}

/* Sums are taken in blocks, which keeps their rounding small, and four vectors at a time, which
 * hides the latency of an addition. */
ALWAYS_INLINE vec reduce_row(map_function *map, combine_function *combine, vec identity,
                             pass_operands operands, const element *x, element *y, int64_t length,
                             pass_kind kind, prefetch_streams ahead) {
    enum { FOUR = 4 * LANES, BLOCK = 32 * FOUR };
    vec total = identity;
    int64_t i = 0;
    while (i + FOUR <= length) {
        vec block = identity;
        for (int64_t end = smaller(i + BLOCK, length); i + FOUR <= end; i += FOUR) {
            vec four[4];
            UNROLL
            for (int64_t j = 0; j < 4; j++) {
                prefetch_at(kind, ahead, i + j * LANES, i + j * LANES);
                four[j] = map_steps(map, operands, x, y, i + j * LANES, LANES);
            }
            block = combine(block, combine(combine(four[0], four[1]), combine(four[2], four[3])));
        }
        total = combine(total, block);
    }
    for (; i + LANES <= length; i += LANES) {
        prefetch_at(kind, ahead, i, i);
        total = combine(total, map_steps(map, operands, x, y, i, LANES));
    }
    if (i == length)
        return total;
    prefetch_at(kind, ahead, i, i);
    vec tail = map_steps(map, operands, x, y, i, length - i);
    return combine(total, vec_select(mask_first(length - i), tail, identity));
}

/* Maps one step of a vector of columns. */
ALWAYS_INLINE vec map_step(map_function *map, pass_operands operands, const element *x,
                           int64_t step, int64_t count) {
    operands.x = vec_load_up_to(x, count);
    operands.step = step;
    return map(operands);
}

ALWAYS_INLINE vec reduce_steps(map_function *map, combine_function *combine, vec total,
                               const struct line_block *block, element *y, int64_t column,
                               int64_t count, range steps, pass_kind kind) {
    pass_operands operands = column_operands(block, column);
    prefetch_streams ahead = {block->next_x + column, block->result + column};
    int64_t result_stride = block->y_stride;
    const element *x = block->x + column;
    int64_t x_stride = block->x_stride, y_stride = block->spare_stride;
    for (int64_t step = steps.first; step < steps.last; step++) {
        prefetch_at(kind, ahead, step * x_stride, step * result_stride);
        vec mapped = map_step(map, operands, x + step * x_stride, step, count);
        if (y)
            vec_store(y + step * y_stride + column, mapped);
        total = combine(total, mapped);
    }
    return total;
}

ALWAYS_INLINE void map_column_steps(map_function *map, const struct line_block *block,
                                    int64_t column, int64_t count, range steps) {
    pass_operands operands = column_operands(block, column);
    const element *x = block->x + column;
    element *y = block->y + column;
    int64_t x_stride = block->x_stride, y_stride = block->y_stride;
    for (int64_t step = steps.first; step < steps.last; step++)
        vec_store_up_to(y + step * y_stride,
                        map_step(map, operands, x + step * x_stride, step, count), count);
}

/* Columns are taken this many steps at a time: few enough streams for the prefetcher. */
enum { COLUMN_STEPS = 8 };

/* Reduces the mapped elements of each line into `totals`. If `keeps`, they are left in `spare` too.
 */
ALWAYS_INLINE void reduce_lines(const struct line_block *block, map_function *map,
                                combine_function *combine, element identity, pass_kind kind,
                                bool keeps, element *totals) {
    vec empty = vec_splat(identity), rows[LANES];
    element *y = keeps ? block->spare : NULL;
    int64_t lines = block->lines, length = block->length;
    if (!block->is_columns) {
        for (int64_t row = 0; row < lines; row++)
            rows[row] = reduce_row(map, combine, empty, row_operands(block, row),
                                   block->x + block->row_offsets[row],
                                   y ? y + row * block->spare_stride : NULL, length, kind,
                                   (prefetch_streams){block->next_x + block->row_offsets[row],
                                                      block->result + row * block->y_stride});
        vec_store(totals, vec_plain_nan(vec_reduce_each(rows, lines, combine)));
        return;
    }
    for (int64_t step = 0; step < length; step += COLUMN_STEPS) {
        range steps = {step, smaller(step + COLUMN_STEPS, length)};
        for (int64_t i = 0; i < lines; i += LANES) {
            vec total = reduce_steps(map, combine, empty, block, y, i, lines - i, steps, kind);
            vec_store(totals + i,
                      vec_plain_nan(step ? combine(vec_load(totals + i), total) : total));
        }
    }
}

ALWAYS_INLINE void map_row(map_function *map, pass_operands operands, const element *x, element *y,
                           int64_t length) {
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        vec_store(y + i, map_steps(map, operands, x, NULL, i, LANES));
    if (i < length)
        vec_store_first(y + i, map_steps(map, operands, x, NULL, i, length - i), length - i);
}

/* Writes the mapped elements to the block's `y`. */
ALWAYS_INLINE void map_lines(const struct line_block *block, map_function *map) {
    int64_t lines = block->lines, length = block->length;
    if (!block->is_columns) {
        for (int64_t row = 0; row < lines; row++)
            map_row(map, row_operands(block, row), block->x + block->row_offsets[row],
                    block->y + row * block->y_stride, length);
        return;
    }
    for (int64_t step = 0; step < length; step += COLUMN_STEPS) {
        for (int64_t i = 0; i < lines; i += LANES)
            map_column_steps(map, block, i, lines - i,
                             (range){step, smaller(step + COLUMN_STEPS, length)});
    }
}
