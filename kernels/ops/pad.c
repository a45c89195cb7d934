#include "kernels/geometry/padding.h"
#include "kernels/loops/blocks.h"
#include "kernels/operator.h"

#include <math.h>

typedef struct {
    td_tensor x;
    sides pads;
    int mode;
    double value;
    padding map;
    element constant;
} pad;

static const arg_spec pad_args[] = {
    PLANES_ARG(pad, x, "the planes to pad"),
    PAD_SIDES_ARG(pad),
    PAD_MODE_ARG(pad),
    ARG(pad, value, ARG_FLOAT, "the constant, for that mode"),
};

/* The cells to take from the input. Any others repeat them, and are quicker to copy in bulk. */
static int64_t leading_cells(const pad_axis *axis, int64_t count) {
    return count > 2 * axis->period ? axis->period : count;
}

static void repeat_columns(block_target y, extent size, int64_t done) {
    for (; done < size.columns; done *= 2) {
        extent more = {size.planes, size.rows, smaller(done, size.columns - done)};
        copy_block(target_at(y, 0, done), source_of(y), more);
    }
}

static block_source source_of_runs(const pad *op, const element *x, pad_run down, pad_run across) {
    if (down.source == PAD_NO_SOURCE || across.source == PAD_NO_SOURCE)
        return (block_source){&op->constant};
    int64_t width = op->map.across.size;
    return (block_source){x + down.source * width + across.source, op->map.down.size * width,
                          down.step * width, across.step};
}

/* A run of rows and a run of columns make a block. */
static void pad_band(const pad *op, const element *x, const band *at) {
    int64_t rows = leading_cells(&op->map.down, at->size.rows);
    int64_t columns = leading_cells(&op->map.across, at->size.columns);
    pad_run down, across;
    for (int64_t row = 0; row < rows; row += down.count) {
        down = pad_run_at(&op->map.down, at->row + row, at->row + rows);
        for (int64_t column = 0; column < columns; column += across.count) {
            across = pad_run_at(&op->map.across, at->column + column, at->column + columns);
            copy_block(target_at(at->output, row, column), source_of_runs(op, x, down, across),
                       (extent){at->size.planes, down.count, across.count});
        }
    }
    int64_t width = at->size.columns;
    repeat_columns(at->output, (extent){at->size.planes, rows, width}, columns);
    repeat_columns(at->output, (extent){at->size.planes, 1, at->size.rows * width}, rows * width);
}

static void pad_tile(const void *state, const tile *part) {
    const pad *op = state;
    const element *x = part->sources[0];
    for (band at = {0}; next_band(part, BAND_CELLS, &at);)
        pad_band(op, x + at.plane * op->map.down.size * op->map.across.size, &at);
}

static bool dtype_holds(double number) {
#ifdef ELEMENT_IS_FLOAT
    return !isfinite(number) || isfinite((element)number);
#else
    return number >= 0 && number <= UINT8_MAX && number == trunc(number);
#endif
}

static bool plan_pad(void *state, plan *job, td_error *error) {
    pad *op = state;
    if (!dtype_holds(op->value))
        return td_fail(error, TD_INVALID_ARGUMENT, "value: %s cannot hold %g",
                       td_dtype_name(op->x.dtype), op->value);
    op->constant = (element)op->value;
    if (!padding_fit(plane_size(&op->x), op->pads, (pad_mode)op->mode, &op->map, error) ||
        !plan_planes(job, &op->x, (pair){op->map.down.length, op->map.across.length}, error))
        return false;
    double cell_ns = 0.06 * ELEMENT_BYTES + 2.0 / (double)larger(op->map.across.length, 1);
    plan_tiles(job, (tiling){pad_tile, cell_ns, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(pad, pad, pad_args, plan_pad,
                "Each plane with a border: a constant, or its own cells replicated, reflected or "
                "wrapped around.");
