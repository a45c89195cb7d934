/* Packs weights for the fast inner product. The first phase finds the scale of each row, and the
 * second writes the panels. This runs once for a model, so it favours range over speed. */
#include "kernels/gemm/fip.h"
#include "kernels/gemm/pack.h"
#include "kernels/simd/runs.h"

#include <math.h>

enum { ITEM_ROWS = 4 }; /* in the first phase */

/* The power of two that is nearest to the root of `square`, within float32's normal range. It is 0
 * for 0, and 1 for what is not finite. */
static element scale_of(double square) {
    enum { MAX_EXPONENT = 100 };
    int exponent;
    if (square == 0 || !isfinite(square))
        return square == 0 ? 0 : 1;
    frexp(square, &exponent);
    return ldexpf(1, (int)clamp(divide_down(exponent, 2), -MAX_EXPONENT, MAX_EXPONENT));
}

static element inverse_of(element scale) {
    return scale == 0 ? 0 : 1 / scale;
}

/* Several rows at once, which suits a matrix in either orientation. */
static void find_row_scales(element *scales, const matrix *rows) {
    double squares[ITEM_ROWS] = {0};
    for (int64_t column = 0; column < rows->columns; column++) {
        for (int64_t row = 0; row < rows->rows; row++) {
            double weight = rows->data[row * rows->row_stride + column * rows->column_stride];
            squares[row] += weight * weight;
        }
    }
    for (int64_t row = 0; row < rows->rows; row++)
        scales[row] = scale_of(squares[row] / (double)rows->columns);
}

/* Scales one vector's columns of a panel, and writes their header. False if one is not finite. */
static bool scale_columns(element *header, int64_t rows) {
    element *b = header + FIP_HEADER_ROWS * FIP_NR;
    double squares[LANES] = {0}, pairs[LANES] = {0};
    for (int64_t k = 0; k < rows; k++) {
        for (int64_t j = 0; j < LANES; j++)
            squares[j] += (double)b[k * FIP_NR + j] * b[k * FIP_NR + j];
    }
    vec inverses;
    bool is_finite = true;
    for (int64_t j = 0; j < LANES; j++) {
        header[FIP_NR + j] = scale_of(squares[j] / (double)rows);
        inverses[j] = inverse_of(header[FIP_NR + j]);
        is_finite &= isfinite(squares[j]) != 0;
    }
    for (int64_t k = 0; k < rows; k++)
        vec_store(b + k * FIP_NR, vec_load(b + k * FIP_NR) * inverses);
    for (int64_t k = 0; k < rows / FIP_GROUP * FIP_GROUP; k += 3) {
        for (int64_t j = 0; j < LANES; j++)
            pairs[j] += (double)b[k * FIP_NR + j] * b[(k + 1) * FIP_NR + j];
    }
    for (int64_t j = 0; j < LANES; j++)
        header[j] = (element)-pairs[j];
    return is_finite;
}

static void pack_panel(element *to, const matrix *from, const element *row_scales,
                       element *scratch) {
    if (from->columns < FIP_NR)
        fill_run(scratch, 0, from->rows * FIP_NR);
    copy_matrix(scratch, FIP_NR, from);
    for (int64_t k = 0; k < from->rows; k++) {
        element *row = to + (FIP_HEADER_ROWS + fip_row_place(k, from->rows)) * FIP_NR;
        for (int64_t j = 0; j < FIP_NR; j += LANES)
            vec_store(row + j, vec_load(scratch + k * FIP_NR + j) * inverse_of(row_scales[k]));
    }
    bool is_finite = true;
    for (int64_t j = 0; j < FIP_NR; j += LANES)
        is_finite &= scale_columns(to + j, from->rows);
    if (!is_finite)
        to[0] = NAN;
}

void plan_fip_packing(op_plan *plan, phase_function *run, const matrix *b) {
    fip_layout layout = fip_layout_of(b->rows, b->columns);
    plan->workspace_bytes = b->rows * ELEMENT_BYTES;
    plan_phase(plan, run, divide_up(b->rows, ITEM_ROWS), ITEM_ROWS * (double)b->columns);
    plan_phase(plan, run, divide_up(layout.k, layout.kc) * layout.panels,
               (double)(layout.kc * FIP_NR));
}

void fip_pack_items(element *packed, const matrix *b, const struct work *work) {
    fip_layout layout = fip_layout_of(b->rows, b->columns);
    element *row_scales = work->workspace;
    for (int64_t item = work->first; item < work->last; item++) {
        if (work->phase == 0) {
            range rows = block_of(item, ITEM_ROWS, b->rows);
            matrix block = matrix_block(*b, rows, (range){0, b->columns});
            find_row_scales(row_scales + rows.first, &block);
            continue;
        }
        int64_t number = item / layout.panels, panel = item % layout.panels;
        range rows = block_of(number, layout.kc, layout.k);
        matrix block = matrix_block(*b, rows, block_of(panel, FIP_NR, layout.n));
        pack_panel(packed + fip_panel_offset(layout, number, panel), &block,
                   row_scales + rows.first, work->scratch);
        if (panel > 0)
            continue;
        int64_t end = rows.last < layout.k ? rows.last : round_up(layout.k, LINE_ELEMENTS);
        for (int64_t k = rows.first; k < end; k++)
            packed[k] = k < layout.k ? row_scales[k] : 0;
    }
}
