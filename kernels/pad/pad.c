#include "kernels/geometry/nhwc.h"
#include "kernels/movement/blocks.h"
#include "kernels/operator.h"
#include "kernels/pad/padding.h"
#include "kernels/scalar.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

/* An axis whose borders are one run each. They may be empty. */
typedef struct {
    pad_run runs[3];
} borders;

struct pad {
    struct nhwc nhwc;
    td_tensor x;
    sides pads;
    int mode;
    attribute value;
    struct padding map;
    element constant;
    bool has_simple_borders; /* on both axes, with rows that are worth a pass each */
    borders down, across;
};

static const arg_spec pad_args[] = {
    TENSOR_ARG(struct pad, x, "the planes to pad", .least_rank = 2, .strided = true),
    PAD_SIDES_ARG(struct pad),
    PAD_MODE_ARG(struct pad),
    ARG(struct pad, value, ARG_SCALAR, "the constant, for that mode"),
};

/* How many elements to take from the input. The rest repeat them, and are copied in bulk. */
static int64_t first_period(const struct pad_axis *axis, int64_t count) {
    return count > 2 * axis->period ? axis->period : count;
}

static void repeat_columns(block_target y, extent size, int64_t done) {
    for (; done < size.columns; done *= 2) {
        extent more = {size.planes, size.rows, smaller(done, size.columns - done)};
        copy_block(target_at(y, 0, done), source_of(y), more);
    }
}

static block_source source_of_runs(const struct pad *op, const element *x, pad_run down,
                                   pad_run across) {
    if (down.source == PAD_NO_SOURCE || across.source == PAD_NO_SOURCE)
        return (block_source){&op->constant};
    int64_t width = op->map.across.size;
    return (block_source){x + down.source * width + across.source, op->map.down.size * width,
                          down.stride * width, across.stride};
}

/* For narrow rows, it is quicker to fill the whole band with the constant than just its borders. */
static bool is_filled_first(const struct pad *op, const band *at) {
    return op->map.across.mode == PAD_CONSTANT && at->size.columns <= NARROW_ROW;
}

/* A run of rows, from `row` of the band on, makes a block with each run of columns. */
static void pad_rows(const struct pad *op, const element *x, const band *at, int64_t row,
                     pad_run down) {
    int64_t columns = first_period(&op->map.across, at->size.columns);
    pad_run across;
    for (int64_t column = 0; column < columns; column += across.count) {
        across = pad_run_at(&op->map.across, at->column + column, at->column + columns);
        block_source from = source_of_runs(op, x, down, across);
        if (from.data != &op->constant || !is_filled_first(op, at))
            copy_block(target_at(at->output, row, column), from,
                       (extent){at->size.planes, down.count, across.count});
    }
}

static void pad_band(const struct pad *op, const element *x, const band *at) {
    x += at->plane * op->map.down.size * op->map.across.size;
    int64_t rows = first_period(&op->map.down, at->size.rows), width = at->size.columns;
    if (is_filled_first(op, at))
        fill_run(at->output.data, op->constant, at->size.planes * at->size.rows * width);
    pad_run down;
    for (int64_t row = 0; row < rows; row += down.count) {
        down = pad_run_at(&op->map.down, at->row + row, at->row + rows);
        pad_rows(op, x, at, row, down);
    }
    repeat_columns(at->output, (extent){at->size.planes, rows, width},
                   first_period(&op->map.across, width));
    repeat_columns(at->output, (extent){at->size.planes, 1, at->size.rows * width}, rows * width);
}

/* Copies a run in whole vectors, so it may write up to a vector past its end. */
ALWAYS_INLINE void overrun(element *to, const element *from, int64_t stride, int64_t count) {
    int64_t i = 0;
    do {
        vec_store(to + i, stride == 0  ? vec_splat(*from)
                          : stride > 0 ? vec_load(from + i)
                                       : vec_reverse(vec_load(from - i - (LANES - 1))));
        i += LANES;
    } while (i < count);
}

static void pad_one_row(const struct pad *op, const struct tile *tile, element *y) {
    int64_t height = op->map.down.length, width = tile->columns;
    int64_t row = tile->row + (y - (element *)tile->output) / width;
    pad_band(op, tile->sources[0],
             &(band){row / height, row % height, 0, {1, 1, width}, {y, 0, width}});
}

/* The usual case, in one pass: each store runs over into elements that the next one writes. Only
 * the few rows at the ends of the tile or its source cannot afford that. */
ALWAYS_INLINE void pad_in_one_pass(const struct pad *op, const struct tile *tile, pad_mode mode) {
    int64_t stride = mode == PAD_CIRCULAR ? 1 : mode == PAD_REFLECT ? -1 : 0;
    pad_run left = op->across.runs[0], kept = op->across.runs[1], right = op->across.runs[2];
    int64_t width = op->map.across.size, plane = op->map.down.size * width, columns = tile->columns;
    int64_t first_safe = stride < 0 ? LANES : 0, last_safe = tile->planes * plane - width - LANES;
    const element *x = tile->sources[0], constant = op->constant;
    element *y = tile->output, *end = y + tile->count;
    int64_t skipped = tile->row;
    for (int64_t base = 0; y < end; base += plane) {
        for (const pad_run *down = op->down.runs; down < op->down.runs + 3; down++) {
            int64_t first = smaller(skipped, down->count), row_stride = down->stride * width;
            element *stop = y + smaller((down->count - first) * columns, end - y);
            skipped -= first;
            if (mode == PAD_CONSTANT && down->source == PAD_NO_SOURCE) {
                fill_run(y, constant, stop - y);
                y = stop;
            }
            for (int64_t at = base + down->source * width + first * row_stride; y < stop;
                 at += row_stride, y += columns) {
                if (__builtin_expect(at < first_safe || at > last_safe || end - y < columns + LANES,
                                     0)) {
                    pad_one_row(op, tile, y);
                    continue;
                }
                overrun(y, mode == PAD_CONSTANT ? &constant : x + at + left.source, stride,
                        left.count);
                overrun(y + left.count, x + at + kept.source, 1, kept.count);
                overrun(y + left.count + kept.count,
                        mode == PAD_CONSTANT ? &constant : x + at + right.source, stride,
                        right.count);
            }
        }
    }
}

static void pad_tile(const void *state, const struct tile *tile) {
    const struct pad *op = state;
    if (!op->has_simple_borders || tile->columns < op->map.across.length) {
        for (band at = {0}; next_band(tile, BAND_ELEMENTS, &at);)
            pad_band(op, tile->sources[0], &at);
    } else if (op->map.across.mode == PAD_CONSTANT) {
        pad_in_one_pass(op, tile, PAD_CONSTANT);
    } else if (op->map.across.mode == PAD_REPLICATE) {
        pad_in_one_pass(op, tile, PAD_REPLICATE);
    } else if (op->map.across.mode == PAD_REFLECT) {
        pad_in_one_pass(op, tile, PAD_REFLECT);
    } else {
        pad_in_one_pass(op, tile, PAD_CIRCULAR);
    }
}

/* Channels last, a run of rows and a run of columns make a block of pixels. */
static void pad_nhwc(const void *state, const struct nhwc_item *item) {
    const struct pad *op = state;
    nhwc_strides x = item->x_strides, y = item->y_strides;
    pad_run down, across;
    for (int64_t row = item->rows.first; row < item->rows.last; row += down.count) {
        down = pad_run_at(&op->map.down, row, item->rows.last);
        for (int64_t i = item->columns.first; i < item->columns.last; i += across.count) {
            across = pad_run_at(&op->map.across, i, item->columns.last);
            block_target to = {(element *)item->y + (row - item->rows.first) * y.row +
                                   (i - item->columns.first) * y.pixel,
                               y.row, y.pixel};
            block_source from = {&op->constant};
            if (down.source != PAD_NO_SOURCE && across.source != PAD_NO_SOURCE)
                from = (block_source){(const element *)item->x + down.source * x.row +
                                          across.source * x.pixel,
                                      down.stride * x.row, across.stride * x.pixel, 1};
            extent size = {down.count, across.count, item->channels};
            if (to.row_stride == size.columns &&
                from.row_stride == from.column_stride * size.columns)
                size = (extent){size.planes, 1, size.rows * size.columns};
            copy_block(to, from, size);
        }
    }
}

static bool find_borders(const struct pad_axis *axis, borders *found) {
    int64_t edges[] = {0, axis->before, axis->before + axis->kept, axis->length};
    for (int i = 0; i < 3; i++) {
        found->runs[i] = pad_run_at(axis, edges[i], edges[i + 1]);
        if (found->runs[i].count < edges[i + 1] - edges[i])
            return false;
    }
    /* The borders of a reflection of two elements run forwards. */
    return axis->kept > (axis->mode == PAD_REFLECT ? 2 : 0);
}

static bool plan_pad(void *state, op_plan *plan, td_error *error) {
    struct pad *op = state;
    if (!scalar_store(op->x.dtype, op->value, &op->constant))
        return td_fail(error, TD_INVALID_ARGUMENT, "value: %s cannot hold %g",
                       td_dtype_name(op->x.dtype), op->value.number);
    if (!padding_fit(plane_size(&op->x), op->pads, (pad_mode)op->mode, &op->map, error) ||
        !plan_planes(plan, &op->x, (pair){op->map.down.length, op->map.across.length}, error))
        return false;
    if (nhwc_applies(plan)) {
        plan_nhwc(FIRST_MEMBER(op, nhwc), plan,
                  (nhwc_spec){pad_nhwc, 0.015 * ELEMENT_BYTES, .pixel_ns = 0.5});
        return true;
    }
    require_row_major(plan);
    op->has_simple_borders = op->map.across.length > NARROW_ROW &&
                             find_borders(&op->map.down, &op->down) &&
                             find_borders(&op->map.across, &op->across);
    double element_ns = 0.06 * ELEMENT_BYTES + 2.0 / (double)larger(op->map.across.length, 1);
    plan_tiles(plan, (tiling){pad_tile, element_ns, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(
    pad, struct pad, pad_args, plan_pad,
    "Each plane with a border: a constant, or its own elements replicated, reflected or "
    "wrapped around.");
