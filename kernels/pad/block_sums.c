#include "kernels/pad/block_sums.h"

#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

#include <math.h>

/* The sums of `count` neighbouring elements, LANES at most, in the first lanes. */
typedef vec sum_function(const element *x, const block_sums *from, int64_t count);

ALWAYS_INLINE void put(element *y, vec sums, int64_t count, bool accumulate) {
    if (accumulate)
        sums += count == 1 ? vec_splat(*y) : vec_load_up_to(y, count);
    if (count == LANES)
        vec_store(y, vec_plain_nan(sums));
    else
        vec_store_first(y, vec_plain_nan(sums), count);
}

/* `width` is how many elements `sum` can take at once. */
ALWAYS_INLINE void sum_row(element *y, const element *x, const block_sums *from, int64_t columns,
                           bool accumulate, sum_function *sum, int64_t width) {
    int64_t stride = from->first.column_stride, i = 0;
    for (; i + width <= columns; i += width)
        put(y + i, sum(x + i * stride, from, width), width, accumulate);
    int64_t rest = columns % width;
    if (rest > 0)
        put(y + i, sum(x + i * stride, from, rest), rest, accumulate);
}

ALWAYS_INLINE void each_sum(block_target to, block_sums from, extent size, bool accumulate,
                            sum_function *sum, int64_t width) {
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.data + plane * to.plane_stride;
        const element *x = from.first.data + plane * from.first.plane_stride;
        for (int64_t row = 0; row < size.rows; row++)
            sum_row(y + row * to.row_stride, x + row * from.first.row_stride, &from, size.columns,
                    accumulate, sum, width);
    }
}

/* These two add in the same order, so that either may take any element. */

ALWAYS_INLINE vec sum_one(const element *x, const block_sums *from, int64_t count) {
    (void)count;
    element total = 0;
    for (int64_t down = 0; down < from->down.count; down++) {
        element line = 0;
        for (int64_t across = 0; across < from->across.count; across++)
            line += x[down * from->down.stride + across * from->across.stride];
        total += line;
    }
    return vec_splat(total);
}

ALWAYS_INLINE vec sum_side_by_side(const element *x, const block_sums *from, int64_t count) {
    vec total = {0};
    for (int64_t down = 0; down < from->down.count; down++) {
        vec line = {0};
        for (int64_t across = 0; across < from->across.count; across++)
            line +=
                vec_load_up_to(x + down * from->down.stride + across * from->across.stride, count);
        total += line;
    }
    return total;
}

/* In the functions below, an element's addends are contiguous in a row. Rows are summed first. */

/* The processor does not see that rows which are read side by side make one stream. */
ALWAYS_INLINE vec load_ahead(const element *x, int64_t count) {
    prefetch_ahead(x);
    return vec_load_up_to(x, count);
}

ALWAYS_INLINE vec sum_down(const element *x, addends down, int64_t count) {
    vec total = load_ahead(x, count);
    for (int64_t i = 1; i < down.count; i++)
        total += load_ahead(x + i * down.stride, count);
    return total;
}

ALWAYS_INLINE vec sum_wide(const element *x, const block_sums *from, int64_t count) {
    (void)count;
    vec total = {0};
    for (int64_t i = 0; i < from->across.count; i += LANES)
        total += sum_down(x + i, from->down, from->across.count - i);
    return vec_splat(vec_sum(total));
}

ALWAYS_INLINE vec add_pairs(vec a, vec b) {
    return vec_evens(a, b) + vec_odds(a, b);
}

/* The sums of LANES pairs, or of as many as lie in `count` elements. */
ALWAYS_INLINE vec pairs_at(const element *x, addends down, int64_t count) {
    return add_pairs(sum_down(x, down, count), sum_down(x + LANES, down, count - LANES));
}

ALWAYS_INLINE vec sum_twos(const element *x, const block_sums *from, int64_t count) {
    return pairs_at(x, from->down, 2 * count);
}

ALWAYS_INLINE vec sum_squares(const element *x, const block_sums *from, int64_t count) {
    return pairs_at(x, (addends){2, from->down.stride}, 2 * count);
}

ALWAYS_INLINE vec sum_fours(const element *x, const block_sums *from, int64_t count) {
    int64_t half = LANES + LANES;
    return add_pairs(pairs_at(x, from->down, 4 * count),
                     pairs_at(x + half, from->down, 4 * count - half));
}

#define THIRDS_OF_TWO(lane, first) ((3 * (lane) + (first)) % (2 * LANES))
#define THIRDS_OF_LAST(lane, first) \
    (3 * (lane) + (first) < 2 * LANES ? (lane) : 3 * (lane) + (first)-LANES)
#define EVERY_THIRD(a, b, c, first) \
    SHUFFLE(SHUFFLE(a, b, THIRDS_OF_TWO, first), c, THIRDS_OF_LAST, first)

ALWAYS_INLINE vec sum_threes(const element *x, const block_sums *from, int64_t count) {
    vec a = sum_down(x, from->down, 3 * count);
    vec b = sum_down(x + LANES, from->down, 3 * count - LANES);
    vec c = sum_down(x + LANES + LANES, from->down, 3 * count - LANES - LANES);
    return EVERY_THIRD(a, b, c, 0) + EVERY_THIRD(a, b, c, 1) + EVERY_THIRD(a, b, c, 2);
}

static void sum_contiguous(block_target to, block_sums from, extent size, bool accumulate) {
    int64_t group = from.first.column_stride == from.across.count ? from.across.count : 0;
    if (group == 2 && from.down.count == 2 && !accumulate)
        each_sum(to, from, size, false, sum_squares, LANES);
    else if (group == 2)
        each_sum(to, from, size, accumulate, sum_twos, LANES);
    else if (group == 3)
        each_sum(to, from, size, accumulate, sum_threes, LANES);
    else if (group == 4)
        each_sum(to, from, size, accumulate, sum_fours, LANES);
    else
        each_sum(to, from, size, accumulate, sum_wide, 1);
}

void sum_block(block_target to, block_sums from, extent size, bool accumulate) {
    bool single = from.down.count == 1 && from.across.count == 1;
    lengthen_inner_loop(&to, &from.first, &size);
    if (single && !accumulate)
        copy_block(to, from.first, size);
    else if (single && size.columns == 1)
        each_sum(to, (block_sums){from.first, {1}, {1}}, (extent){size.planes, size.rows, 1}, true,
                 sum_one, 1);
    else if (from.across.count > 1 && from.across.stride == 1)
        sum_contiguous(to, from, size, accumulate);
    else if (from.first.column_stride == 1 && size.columns > 1)
        each_sum(to, from, size, accumulate, sum_side_by_side, LANES);
    else
        each_sum(to, from, size, accumulate, sum_one, 1);
}

ALWAYS_INLINE void each_row_with_borders(block_target to, block_sums from, extent size,
                                         bool accumulate, const struct border_addends *extra) {
    const border_addend *last = extra->items + extra->count;
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.data + plane * to.plane_stride;
        const element *x = from.first.data + plane * from.first.plane_stride;
        for (int64_t row = 0; row < size.rows;
             row++, y += to.row_stride, x += from.first.row_stride) {
            if (from.down.count == 1 && !accumulate)
                copy_run(y, x, size.columns);
            else
                sum_row(y, x, &from, size.columns, accumulate, sum_side_by_side, LANES);
            for (const border_addend *addend = extra->items; addend < last; addend++) {
                element sum = y[addend->column];
                for (int64_t down = 0; down < from.down.count; down++)
                    sum += x[down * from.down.stride + addend->source];
                y[addend->column] = __builtin_expect(isnan(sum), 0) ? NAN : sum;
            }
        }
    }
}

void sum_block_with_borders(block_target to, block_sums from, extent size, bool accumulate,
                            const struct border_addends *extra) {
    if (from.down.count == 1 && !accumulate)
        each_row_with_borders(to, (block_sums){from.first, {1}, {1}}, size, false, extra);
    else
        each_row_with_borders(to, (block_sums){from.first, from.down, {1}}, size, accumulate,
                              extra);
}
