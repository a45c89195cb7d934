#include "kernels/gemm/dots.h"

#include "kernels/simd/shuffle.h"

/* The most rows of each operand in a tile, and the most sums. */
enum { MAX_FEW = 2, MAX_MANY = 8, SUMS = 8 };

/* `few` and `many` are constants. */
typedef struct {
    int64_t first_few, first_many;
    int few, many;
} dot_tile;

ALWAYS_INLINE void add_products(vec sums[SUMS], dot_tile tile, const element *const *few,
                                const element *const *many, int64_t k, int64_t lanes) {
    UNROLL
    for (int j = 0; j < tile.many; j++) {
        vec b = vec_load_up_to(many[j] + k, lanes);
        UNROLL
        for (int i = 0; i < tile.few; i++) {
            vec *sum = &sums[i * tile.many + j];
            *sum = vec_fma(vec_load_up_to(few[i] + k, lanes), b, *sum);
        }
    }
}

/* Past the last of the many, it computes that one again. */
ALWAYS_INLINE void multiply_tile(const struct dots *block, dot_tile tile) {
    int64_t length = block->few.columns, k = 0;
    int64_t count = smaller(block->many.rows - tile.first_many, tile.many);
    const element *few[MAX_FEW], *many[MAX_MANY];
    vec sums[SUMS] = {0};
    UNROLL
    for (int i = 0; i < tile.few; i++)
        few[i] = block->few.data + (tile.first_few + i) * block->few.row_stride;
    UNROLL
    for (int j = 0; j < tile.many; j++)
        many[j] =
            block->many.data + (tile.first_many + smaller(j, count - 1)) * block->many.row_stride;
    for (; k + LANES <= length; k += LANES)
        add_products(sums, tile, few, many, k, LANES);
    if (k < length)
        add_products(sums, tile, few, many, k, length % LANES);
    UNROLL
    for (int i = 0; i < tile.few * tile.many; i++) {
        if (i % tile.many >= count)
            continue;
        element *c = block->c + (tile.first_few + i / tile.many) * block->few_stride +
                     (tile.first_many + i % tile.many) * block->many_stride;
        *c = vec_sum(sums[i]) + (block->accumulate ? *c : 0);
    }
}

void multiply_dots(const struct dots *block) {
    int64_t first = 0, few = block->few.rows, many = block->many.rows;
    /* Memory sets the pace of a matrix times a vector, and is quickest with more streams. */
    for (; few == 1 && first + MAX_MANY <= many; first += MAX_MANY)
        multiply_tile(block, (dot_tile){0, first, 1, MAX_MANY});
    for (; first < many; first += SUMS / MAX_FEW) {
        int64_t row = 0;
        for (; row + MAX_FEW <= few; row += MAX_FEW) {
            if (many - first <= 2)
                multiply_tile(block, (dot_tile){row, first, MAX_FEW, 2});
            else
                multiply_tile(block, (dot_tile){row, first, MAX_FEW, SUMS / MAX_FEW});
        }
        if (row < few)
            multiply_tile(block, (dot_tile){row, first, 1, SUMS / MAX_FEW});
    }
}
