#include "kernels/gemm/pack.h"

#include "kernels/movement/transpose.h"
#include "kernels/simd/runs.h"

enum { ROWS_AHEAD = 4 };

static void copy_columns(element *to, int64_t stride, const matrix *from) {
    transpose(
        &(transposition){to, from->data, stride, from->column_stride, from->rows, from->columns});
}

void copy_matrix(element *to, int64_t stride, const matrix *from) {
    if (from->column_stride != 1 && from->row_stride == 1) {
        copy_columns(to, stride, from);
        return;
    }
    for (int64_t row = 0; row < from->rows; row++, to += stride) {
        const element *source = from->data + row * from->row_stride;
        if (from->column_stride == 1) {
            copy_run(to, source, from->columns);
            continue;
        }
        for (int64_t column = 0; column < from->columns; column++)
            to[column] = source[column * from->column_stride];
    }
}

/* Reads each row straight through, which is what memory does best. */
static void pack_whole_panels(element *to, int64_t panel_stride, const matrix *from, int64_t n) {
    for (int64_t row = 0; row < from->rows; row++) {
        const element *source = from->data + row * from->row_stride;
        element *target = to + row * NR;
        for (int64_t column = 0; column < n; column += NR, target += panel_stride) {
            prefetch_bytes(source + column + ROWS_AHEAD * from->row_stride, NR * ELEMENT_BYTES);
            UNROLL
            for (int64_t j = 0; j < NR; j += LANES)
                vec_store(target + j, vec_load(source + column + j));
        }
    }
}

void pack_panel(element *to, int64_t stride, const matrix *from) {
    int64_t last = (from->columns - 1) / LANES * LANES;
    for (int64_t row = 0; from->columns % LANES != 0 && row < from->rows; row++)
        vec_store(to + row * stride + last, vec_splat(0));
    copy_matrix(to, stride, from);
}

void pack_b(gemm_b to, const matrix *from) {
    int64_t done = from->column_stride == 1 ? from->columns / NR * NR : 0;
    if (done > 0)
        pack_whole_panels((element *)to.data, to.panel_stride, from, done);
    for (; done < from->columns; done += NR) {
        matrix panel = matrix_block(*from, (range){0, from->rows},
                                    (range){done, smaller(done + NR, from->columns)});
        if (panel.columns < NR && to.edge)
            pack_panel((element *)to.edge, round_up(panel.columns, LANES), &panel);
        else
            pack_panel((element *)to.data + done / NR * to.panel_stride, NR, &panel);
    }
}
