/* Packs weights for the fast inner product. The first phase finds the scale of each row, and the
 * second writes the panels. */
#include "kernels/gemm/fip.h"
#include "kernels/gemm/pack.h"
#include "kernels/simd/runs.h"

#include <math.h>

enum { MAX_SCALED_ROWS = 256, SCALED_ELEMENTS = 1 << 19 };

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

/* A sum for each lane of a vector, in double precision, where no square overflows. */
typedef float half_vec __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
typedef double wide_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef struct {
    wide_vec halves[2];
} wide_sums;

ALWAYS_INLINE void add_products(wide_sums *sums, const element *a, const element *b) {
    UNROLL
    for (int i = 0; i < 2; i++)
        sums->halves[i] += __builtin_convertvector(((const half_vec *)a)[i], wide_vec) *
                           __builtin_convertvector(((const half_vec *)b)[i], wide_vec);
}

/* Takes up to LANES of them. */
ALWAYS_INLINE void add_squares(wide_sums *sums, const element *weights, int64_t count) {
    element padded[LANES];
    if (count < LANES)
        vec_store(padded, vec_load_first(weights, count));
    const element *whole = count < LANES ? padded : weights;
    add_products(sums, whole, whole);
}

static double sum_at(const wide_sums *sums, int64_t lane) {
    return sums->halves[lane / (LANES / 2)][lane % (LANES / 2)];
}

static element row_scale(const element *row, int64_t n) {
    wide_sums squares = {0};
    double sum = 0;
    for (int64_t j = 0; j < n; j += LANES)
        add_squares(&squares, row + j, n - j);
    for (int j = 0; j < LANES; j++)
        sum += sum_at(&squares, j);
    return scale_of(sum / (double)n);
}

/* Takes up to MAX_SCALED_ROWS rows, in either orientation. */
static void find_row_scales(element *scales, const matrix *b) {
    enum { COLUMNS_AHEAD = 4 };
    if (b->column_stride == 1) {
        for (int64_t row = 0; row < b->rows; row++)
            scales[row] = row_scale(b->data + row * b->row_stride, b->columns);
        return;
    }
    wide_sums squares[MAX_SCALED_ROWS / LANES] = {0};
    for (int64_t column = 0; column < b->columns; column++) {
        const element *weights = b->data + column * b->column_stride;
        for (int64_t row = 0; row < b->rows; row += LANES) {
            __builtin_prefetch(weights + COLUMNS_AHEAD * b->column_stride + row);
            add_squares(&squares[row / LANES], weights + row, b->rows - row);
        }
    }
    for (int64_t row = 0; row < b->rows; row++)
        scales[row] = scale_of(sum_at(&squares[row / LANES], row % LANES) / (double)b->columns);
}

/* The rows in an item of the first phase. */
static int64_t scaled_rows(const matrix *b) {
    return clamp(SCALED_ELEMENTS / b->columns / LANES * LANES, LANES, MAX_SCALED_ROWS);
}

/* Scales one vector's columns of a panel, and writes their header. False if one is not finite. */
static bool scale_columns(element *header, int64_t rows) {
    element *b = header + FIP_HEADER;
    wide_sums squares = {0}, pairs = {0};
    for (int64_t k = 0; k < rows; k++)
        add_squares(&squares, b + k * FIP_NR, LANES);
    vec inverses = {0};
    bool is_finite = true;
    for (int64_t j = 0; j < LANES; j++) {
        header[FIP_NR + j] = scale_of(sum_at(&squares, j) / (double)rows);
        inverses[j] = inverse_of(header[FIP_NR + j]);
        is_finite &= isfinite(sum_at(&squares, j)) != 0;
    }
    for (int64_t k = 0; k < rows; k++)
        vec_store(b + k * FIP_NR, vec_load(b + k * FIP_NR) * inverses);
    for (int64_t k = 0; k + 3 <= rows; k += 3)
        add_products(&pairs, b + k * FIP_NR, b + (k + 1) * FIP_NR);
    for (int64_t j = 0; j < LANES; j++)
        header[j] = (element)-sum_at(&pairs, j);
    return is_finite;
}

static void pack_panel(element *to, const matrix *from, const element *row_scales,
                       element *scratch) {
    if (from->columns < FIP_NR)
        fill_run(scratch, 0, from->rows * FIP_NR);
    copy_matrix(scratch, FIP_NR, from);
    for (int64_t k = 0; k < from->rows; k++) {
        element *row = to + (FIP_HEADER_ROWS + k) * FIP_NR;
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
    plan_phase(plan, run, divide_up(b->rows, scaled_rows(b)),
               0.25 * (double)(scaled_rows(b) * b->columns));
    plan_phase(plan, run, divide_up(layout.k, layout.kc) * layout.panels,
               0.5 * (double)(layout.kc * FIP_NR));
}

void fip_pack_items(element *packed, const matrix *b, const struct work *work) {
    fip_layout layout = fip_layout_of(b->rows, b->columns);
    element *row_scales = work->workspace;
    for (int64_t item = work->first; item < work->last; item++) {
        if (work->phase == 0) {
            range rows = block_of(item, scaled_rows(b), b->rows);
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
