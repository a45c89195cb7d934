#include "kernels/gemm/axpy.h"

#include "kernels/simd/simd.h"

ALWAYS_INLINE void add_rows(const vec factors[AXPY_K], const element *b, int64_t b_stride,
                            element *c, bool accumulate, int64_t lanes) {
    vec sum = {0};
    UNROLL
    for (int k = 0; k < AXPY_K; k++)
        sum = vec_fma(factors[k], vec_load_up_to(b + k * b_stride, lanes), sum);
    vec_store_up_to(c, accumulate ? sum + vec_load_up_to(c, lanes) : sum, lanes);
}

void multiply_axpy(const matrix *a, const matrix *b, element *c, int64_t c_stride,
                   bool accumulate) {
    const element *rows = b->data;
    int64_t n = b->columns, b_stride = b->row_stride;
    for (int64_t row = 0; row < a->rows; row++, c += c_stride) {
        vec factors[AXPY_K];
        UNROLL
        for (int k = 0; k < AXPY_K; k++)
            factors[k] = vec_splat(a->data[row * a->row_stride + k * a->column_stride]);
        int64_t j = 0;
        for (; j + LANES <= n; j += LANES)
            add_rows(factors, rows + j, b_stride, c + j, accumulate, LANES);
        if (j < n)
            add_rows(factors, rows + j, b_stride, c + j, accumulate, n % LANES);
    }
}
