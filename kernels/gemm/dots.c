#include "kernels/gemm/dots.h"

#include "kernels/partition/split_k.h"
#include "kernels/simd/shuffle.h"

enum { FEW = 2, MANY = 4 };

ALWAYS_INLINE void add_terms(vec sums[FEW][MANY], const element *few[FEW],
                             const element *many[MANY], int rows, int64_t k, int64_t lanes) {
    UNROLL
    for (int j = 0; j < MANY; j++) {
        vec b = vec_load_up_to(many[j] + k, lanes);
        UNROLL
        for (int i = 0; i < rows; i++) {
            vec a = vec_load_up_to(few[i] + k, lanes);
            sums[i][j] = vec_fma(a, b, sums[i][j]);
        }
    }
}

/* Past the last of the many, it computes that one again. */
ALWAYS_INLINE void dot_tile(const dot_products *block, int64_t row, int rows, int64_t first) {
    int64_t depth = block->few.columns, count = smaller(block->many.rows - first, MANY), k = 0;
    const element *few[FEW], *many[MANY];
    vec sums[FEW][MANY];
    UNROLL
    for (int i = 0; i < rows; i++)
        few[i] = block->few.data + (row + i) * block->few.row_stride;
    UNROLL
    for (int j = 0; j < MANY; j++) {
        many[j] = block->many.data + (first + smaller(j, count - 1)) * block->many.row_stride;
        sums[0][j] = sums[1][j] = vec_splat(0);
    }
    for (; k + LANES <= depth; k += LANES)
        add_terms(sums, few, many, rows, k, LANES);
    if (k < depth)
        add_terms(sums, few, many, rows, k, depth % LANES);
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < MANY; j++) {
            if (j >= count)
                continue;
            element *to =
                block->sums + (row + i) * block->few_step + (first + j) * block->many_step;
            element sum = vec_sum(sums[i][j]) + (block->adds ? *to : 0);
            *to = element_finish(sum, block->rectify);
        }
    }
}

void multiply_dots(const dot_products *block) {
    for (int64_t first = 0; first < block->many.rows; first += MANY) {
        int64_t row = 0;
        for (; row + FEW <= block->few.rows; row += FEW)
            dot_tile(block, row, FEW, first);
        if (row < block->few.rows)
            dot_tile(block, row, 1, first);
    }
}
