/* Packs weights for the fast inner product. The first phase finds the scale of each row, and the
 * second writes the panels. */
#include "kernels/gemm/fip.h"
#include "kernels/gemm/pack.h"
#include "kernels/simd/runs.h"

#include <math.h>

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

/* Adds the products of two vectors' lanes, in double precision, where no square overflows. */
ALWAYS_INLINE void add_products(double sums[LANES], vec a, vec b) {
    typedef double wide __attribute__((vector_size(2 * VECTOR_BYTES), aligned(8), may_alias));
    *(wide *)sums += __builtin_convertvector(a, wide) * __builtin_convertvector(b, wide);
}

static element row_scale(const element *row, int64_t n) {
    double squares[LANES] = {0}, sum = 0;
    for (int64_t j = 0; j < n; j += LANES) {
        vec weights = vec_load_up_to(row + j, n - j);
        add_products(squares, weights, weights);
    }
    for (int j = 0; j < LANES; j++)
        sum += squares[j];
    return scale_of(sum / (double)n);
}

/* Takes up to LANES rows, in either orientation. */
static void find_row_scales(element *scales, const matrix *b) {
    if (b->column_stride == 1) {
        for (int64_t row = 0; row < b->rows; row++)
            scales[row] = row_scale(b->data + row * b->row_stride, b->columns);
        return;
    }
    double squares[LANES] = {0};
    for (int64_t column = 0; column < b->columns; column++) {
        vec weights = vec_load_up_to(b->data + column * b->column_stride, b->rows);
        add_products(squares, weights, weights);
    }
    for (int64_t row = 0; row < b->rows; row++)
        scales[row] = scale_of(squares[row] / (double)b->columns);
}

/* Scales one vector's columns of a panel, and writes their header. False if one is not finite. */
static bool scale_columns(element *header, int64_t rows) {
    element *b = header + FIP_HEADER;
    double squares[LANES] = {0}, pairs[LANES] = {0};
    for (int64_t k = 0; k < rows; k++)
        add_products(squares, vec_load(b + k * FIP_NR), vec_load(b + k * FIP_NR));
    vec inverses = {0};
    bool is_finite = true;
    for (int64_t j = 0; j < LANES; j++) {
        header[FIP_NR + j] = scale_of(squares[j] / (double)rows);
        inverses[j] = inverse_of(header[FIP_NR + j]);
        is_finite &= isfinite(squares[j]) != 0;
    }
    for (int64_t k = 0; k < rows; k++)
        vec_store(b + k * FIP_NR, vec_load(b + k * FIP_NR) * inverses);
    for (int64_t k = 0; k < rows / FIP_GROUP * FIP_GROUP; k += 3)
        add_products(pairs, vec_load(b + k * FIP_NR), vec_load(b + (k + 1) * FIP_NR));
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
    plan_phase(plan, run, divide_up(b->rows, LANES), 4 * (double)b->columns);
    plan_phase(plan, run, divide_up(layout.k, layout.kc) * layout.panels,
               0.5 * (double)(layout.kc * FIP_NR));
}

void fip_pack_items(element *packed, const matrix *b, const struct work *work) {
    fip_layout layout = fip_layout_of(b->rows, b->columns);
    element *row_scales = work->workspace;
    for (int64_t item = work->first; item < work->last; item++) {
        if (work->phase == 0) {
            range rows = block_of(item, LANES, b->rows);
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
