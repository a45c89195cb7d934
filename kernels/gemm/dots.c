#include "kernels/gemm/dots.h"

#include "kernels/simd/shuffle.h"

enum { FEW = 2, MANY = 4 };

/* The rows that one tile reads. */
struct tile_rows {
    const element *few[FEW], *many[MANY];
    int64_t next; /* from one of the many to its like in the next tile */
};

ALWAYS_INLINE void add_products(vec sums[FEW][MANY], const struct tile_rows *from, int rows,
                                int64_t k, int64_t lanes) {
    UNROLL
    for (int j = 0; j < MANY; j++) {
        /* The processor's own prefetching starts over with every row, and in every page. */
        __builtin_prefetch(from->many[j] + from->next + k, 0, 2);
        vec b = vec_load_up_to(from->many[j] + k, lanes);
        UNROLL
        for (int i = 0; i < rows; i++)
            sums[i][j] = vec_fma(vec_load_up_to(from->few[i] + k, lanes), b, sums[i][j]);
    }
}

/* Past the last of the many, it computes that one again. */
ALWAYS_INLINE void dot_tile(const struct dots *block, int64_t row, int rows, int64_t first) {
    int64_t length = block->few.columns, count = smaller(block->many.rows - first, MANY), k = 0;
    struct tile_rows from = {.next = first + MANY < block->many.rows ? MANY * block->many.row_stride
                                                                     : 0};
    vec sums[FEW][MANY];
    UNROLL
    for (int i = 0; i < rows; i++)
        from.few[i] = block->few.data + (row + i) * block->few.row_stride;
    UNROLL
    for (int j = 0; j < MANY; j++) {
        from.many[j] = block->many.data + (first + smaller(j, count - 1)) * block->many.row_stride;
        sums[0][j] = sums[1][j] = vec_splat(0);
    }
    for (; k + LANES <= length; k += LANES)
        add_products(sums, &from, rows, k, LANES);
    if (k < length)
        add_products(sums, &from, rows, k, length % LANES);
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < MANY; j++) {
            if (j >= count)
                continue;
            element *c =
                block->c + (row + i) * block->few_stride + (first + j) * block->many_stride;
            *c = vec_sum(sums[i][j]) + (block->accumulate ? *c : 0);
        }
    }
}

void multiply_dots(const struct dots *block) {
    for (int64_t first = 0; first < block->many.rows; first += MANY) {
        int64_t row = 0;
        for (; row + FEW <= block->few.rows; row += FEW)
            dot_tile(block, row, FEW, first);
        if (row < block->few.rows)
            dot_tile(block, row, 1, first);
    }
}
