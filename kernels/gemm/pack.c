#include "kernels/gemm/pack.h"

#include "kernels/movement/transpose.h"
#include "kernels/simd/runs.h"

enum { ROWS_AHEAD = 4 };

static void copy_columns(element *to, int64_t pitch, const matrix *from) {
    transpose(
        &(transposition){to, from->data, pitch, from->column_stride, from->rows, from->columns});
}

void copy_matrix(element *to, int64_t pitch, const matrix *from) {
    if (from->column_stride != 1) {
        copy_columns(to, pitch, from);
        return;
    }
    for (int64_t row = 0; row < from->rows; row++)
        copy_run(to + row * pitch, from->data + row * from->row_stride, from->columns);
}

static void pack_rows(element *to, int64_t panel_step, matrix from) {
    int64_t rest = from.columns % PANEL_COLUMNS, whole = from.columns - rest;
    for (int64_t row = 0; row < from.rows; row++) {
        const element *source = from.data + row * from.row_stride;
        element *target = to + row * PANEL_COLUMNS;
        for (int64_t column = 0; column < whole; column += PANEL_COLUMNS, target += panel_step) {
            __builtin_prefetch(source + column + ROWS_AHEAD * from.row_stride);
            __builtin_prefetch(target + PANEL_COLUMNS, 1);
            vec_store(target, vec_load(source + column));
            vec_store(target + LANES, vec_load(source + column + LANES));
        }
        for (int64_t done = 0; done < rest; done += LANES)
            vec_store(target + done,
                      vec_load_first(source + whole + done, smaller(rest - done, LANES)));
    }
}

right_factor pack_panels(element *to, const matrix *from) {
    /* The spare line keeps one row of all the panels out of a single cache set. */
    right_factor packed = {to, PANEL_COLUMNS, from->rows * PANEL_COLUMNS + LINE_ELEMENTS};
    if (from->column_stride == 1) {
        pack_rows(to, packed.panel_step, *from);
        return packed;
    }
    for (int64_t first = 0; first < from->columns; first += PANEL_COLUMNS) {
        range columns = {first, smaller(first + PANEL_COLUMNS, from->columns)};
        matrix panel = matrix_block(*from, (range){0, from->rows}, columns);
        if (panel.columns % LANES != 0)
            fill_run(to, 0, panel.rows * PANEL_COLUMNS);
        copy_columns(to, PANEL_COLUMNS, &panel);
        to += packed.panel_step;
    }
    return packed;
}
