#include "kernels/gemm/axpy.h"

void multiply_axpy(const product *block) {
    const element *right = block->right.data;
    int64_t columns = block->columns, step = block->right.depth_step;
    bool adds = block->adds, rectify = block->rectify;
    for (int64_t row = 0; row < block->rows; row++) {
        const element *left = block->left.data + row * block->left.row_stride;
        element *sums = block->sums + row * block->sums_step;
        vec factors[AXPY_DEPTH];
        UNROLL
        for (int k = 0; k < AXPY_DEPTH; k++)
            factors[k] = vec_splat(left[k * block->left.depth_step]);
        for (int64_t x = 0; x < columns; x += LANES) {
            vec sum = {0};
            UNROLL
            for (int k = 0; k < AXPY_DEPTH; k++)
                sum = vec_fma(factors[k], vec_load(right + k * step + x), sum);
            vec_store(sums + x, vec_finish(adds ? sum + vec_load(sums + x) : sum, rectify));
        }
    }
}
