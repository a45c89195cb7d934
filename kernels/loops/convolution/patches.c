#include "kernels/loops/convolution/patches.h"

#include "kernels/simd/shuffle.h"

#include <stdlib.h>

/* Coordinates below this fit a lane, even when two are added. */
enum { NEAR = 1 << 28 };

/* Where each term lies, seen from a window's first tap. */
typedef struct {
    int64_t count;
    int64_t planes[BLOCK_DEPTH], rows[BLOCK_DEPTH], columns[BLOCK_DEPTH];
    /* Only if `is_near`: the three as one offset, and the last two as lanes hold them. */
    bool is_near;
    int64_t offsets[BLOCK_DEPTH], least_offset, most_offset;
    lane_integer lane_rows[BLOCK_DEPTH], lane_columns[BLOCK_DEPTH];
} term_table;

/* Up to a vector of positions in one row. Its place is that of the first one's first tap. */
typedef struct {
    int64_t image_start, row, column, count;
    element *to;
    int64_t pitch;
} segment;

static int64_t last_tap(const window_axis *axis) {
    return (axis->kernel - 1) * axis->dilation;
}

static bool is_near(const window_axis *axis) {
    return axis->size < NEAR && llabs(axis->before) < NEAR && llabs(last_tap(axis)) < NEAR &&
           capped_product(axis->count + LANES, axis->stride) < NEAR;
}

static void list_terms(term_table *table, const window *fitted, range terms) {
    int64_t taps = window_tap_count(fitted), width = fitted->across.kernel;
    int64_t channel = terms.first / taps, row = terms.first % taps / width;
    int64_t column = terms.first % width;
    table->count = length_of(terms);
    table->is_near = is_near(&fitted->down) && is_near(&fitted->across);
    for (int64_t k = 0; k < table->count; k++) {
        table->planes[k] = channel * window_cell_count(fitted);
        table->rows[k] = row * fitted->down.dilation;
        table->columns[k] = column * fitted->across.dilation;
        if (++column == width) {
            column = 0;
            row = row + 1 == fitted->down.kernel ? 0 : row + 1;
            channel += row == 0;
        }
    }
    table->least_offset = INT64_MAX;
    table->most_offset = INT64_MIN;
    for (int64_t k = 0; table->is_near && k < table->count; k++) {
        int64_t offset =
            table->planes[k] + table->rows[k] * fitted->across.size + table->columns[k];
        table->offsets[k] = offset;
        table->least_offset = smaller(table->least_offset, offset);
        table->most_offset = larger(table->most_offset, offset);
        table->lane_rows[k] = (lane_integer)table->rows[k];
        table->lane_columns[k] = (lane_integer)table->columns[k];
    }
}

/* For a vector that would reach outside the tensor. */
static __attribute__((noinline)) void
gather_term(const patch_source *source, const term_table *table, const segment *at, int64_t k) {
    const window_axis *across = &source->window.across;
    element *to = at->to + k * at->pitch;
    int64_t row = at->row + table->rows[k], column = at->column + table->columns[k];
    vec_store(to, vec_splat(0));
    if (row < 0 || row >= source->window.down.size)
        return;
    const element *from = source->tensor->data;
    from += at->image_start + table->planes[k] + row * across->size;
    for (int64_t i = 0; i < at->count; i++, column += across->stride) {
        if (column >= 0 && column < across->size)
            to[i] = from[column];
    }
}

#define STRIDED(lane, from) (from)[(lane)*stride]

/* Reads within LANES * stride elements. */
ALWAYS_INLINE vec load_every(const element *from, int64_t stride) {
    if (__builtin_constant_p(stride) && stride == 1)
        return vec_load(from);
    if (__builtin_constant_p(stride) && stride == 2)
        return vec_evens(vec_load(from), vec_load(from + LANES));
    return (vec){EACH_LANE(STRIDED, from)};
}

/* Whether every tap is inside the input, from the first cell to the last. */
ALWAYS_INLINE bool is_inside(const window_axis *axis, int64_t first, int64_t last) {
    return first + smaller(last_tap(axis), 0) >= 0 && last + larger(last_tap(axis), 0) < axis->size;
}

/* Padding is read too, as whatever lies there in the tensor, and then masked. */
ALWAYS_INLINE void pack_segment(const patch_source *source, const term_table *table,
                                const segment *at, int64_t elements, int64_t stride) {
    const window *fitted = &source->window;
    const element *data = source->tensor->data;
    int64_t start = at->image_start + at->row * fitted->across.size + at->column;
    int64_t limit = elements - LANES * stride, pitch = at->pitch, count = table->count;
    element *to = at->to;
    if (is_inside(&fitted->down, at->row, at->row) &&
        is_inside(&fitted->across, at->column, at->column + (at->count - 1) * stride) &&
        start + table->most_offset <= limit) {
        for (int64_t k = 0; k < count; k++, to += pitch)
            vec_store(to, load_every(data + (start + table->offsets[k]), stride));
        return;
    }
    mask rows = mask_splat((lane_integer)at->row);
    mask columns = lane_numbers() * (lane_integer)stride + (lane_integer)at->column;
    lane_integer height = (lane_integer)fitted->down.size,
                 width = (lane_integer)fitted->across.size;
    for (int64_t k = 0; k < count; k++, to += pitch) {
        int64_t offset = start + table->offsets[k];
        if (offset < 0 || offset > limit) {
            gather_term(source, table, at, k);
            continue;
        }
        mask row = rows + table->lane_rows[k], column = columns + table->lane_columns[k];
        mask inside = (mask)(row < height) & (mask)(column < width) & (mask)((row | column) >= 0);
        vec_store(to, (vec)((mask)load_every(data + offset, stride) & inside));
    }
}

static void pack_row(const patch_source *source, const term_table *table, segment at,
                     int64_t elements) {
    int64_t stride = source->window.across.stride;
    for (int64_t left = at.count; left > 0; left -= LANES) {
        at.count = smaller(left, LANES);
        if (!table->is_near) {
            for (int64_t k = 0; k < table->count; k++)
                gather_term(source, table, &at, k);
        } else if (stride == 1) {
            pack_segment(source, table, &at, elements, 1);
        } else if (stride == 2) {
            pack_segment(source, table, &at, elements, 2);
        } else {
            pack_segment(source, table, &at, elements, stride);
        }
        at.to += LANES;
        at.column += LANES * stride;
    }
}

/* Each segment writes whole vectors, and the next one overwrites what was too much. */
void pack_patches(element *to, const patch_source *source, range terms, range positions) {
    const window *fitted = &source->window;
    term_table table;
    list_terms(&table, fitted, terms);
    int64_t total = length_of(positions), pitch = patch_pitch(total), width = fitted->across.count;
    int64_t image = positions.first / window_position_count(fitted);
    int64_t row = positions.first / width % fitted->down.count, column = positions.first % width;
    int64_t elements = td_tensor_count(source->tensor);
    for (int64_t done = 0; done < total && table.count > 0; column = 0) {
        segment at = {source->start + image * source->image_step,
                      window_cell(&fitted->down, row, 0),
                      window_cell(&fitted->across, column, 0),
                      smaller(width - column, total - done),
                      to + done,
                      pitch};
        pack_row(source, &table, at, elements);
        done += at.count;
        row = row + 1 == fitted->down.count ? 0 : row + 1;
        image += row == 0;
    }
    for (int64_t k = 0; total % LANES != 0 && k < table.count; k++)
        vec_store(to + k * pitch + total, vec_splat(0));
}

double patches_ns(int64_t stride, double rows, int64_t columns) {
    const double table_ns = 2;
    double vector_ns = stride <= 2 ? 0.6 + 0.4 * (double)stride : 0.4 * LANES;
    return rows * (double)divide_up(columns, LANES) * vector_ns + table_ns;
}
