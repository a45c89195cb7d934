/* The micro-kernels for 16-bit integers on processors that have vector adders to spare.
 *
 * Of every three words of K, two go through Winograd's fast inner product (FIP):
 *
 *     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * So three words take two multiplications and two additions. The last two terms are the pair sums
 * of the row and of the column. In integers this is exact, and the sums are those of any kernel. */
#include "kernels/gemm/formats.h"
#include "kernels/gemm/integer_kernels.h"

#ifdef HAS_MASK_REGISTERS
#include "kernels/reduce/vectors.h"
#include "kernels/simd/pin.h"

#define GROUP_STEPS 3

/* Smaller tiles wait for their loads, and gain nothing. */
ALWAYS_INLINE bool takes_fip(register_tile tile) {
    return tile.rows > 2 && tile.vectors > 1;
}

ALWAYS_INLINE void multiply_add(vec *sum, vec a, vec b, register_tile tile) {
    (void)tile;
    add_int16_dots(sum, a, b);
}

ALWAYS_INLINE void start_sums(const struct gemm *block, const struct micro_tiles *at,
                              register_tile tile, vec *sums) {
    if (!takes_fip(tile))
        return;
    const element *columns = at->b + (HEADER_SUM - HEADER_ROWS) * at->b_stride;
    FOR_EACH_VECTOR (tile)
        sums[i * tile.vectors + j] = (vec)((unsigned_vec)vec_load(columns + j * LANES) +
                                           row_scale_at(block, tile.row + i)->pair_sum);
}

ALWAYS_INLINE vec add_halves(vec a, vec b) {
    typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
    vec sum = (vec)((halves)a + (halves)b);
    PIN(sum);
    return sum;
}

/* Takes three words at a time, for `count` vectors of a tile's columns from number `first` on. */
ALWAYS_INLINE void take_columns(vec *sums, register_tile tile, const element *const *a, range words,
                                const element *b, int64_t first, int64_t count) {
    const int64_t b_stride = (int64_t)tile.vectors * LANES;
    for (int64_t word = words.first; word < words.last; word += 3, b += 3 * b_stride) {
        vec b0[NR_VECTORS], b1[NR_VECTORS];
        UNROLL
        for (int64_t j = first; j < first + count; j++) {
            b0[j] = vec_load(b + j * LANES);
            b1[j] = vec_load(b + b_stride + j * LANES);
            PIN(b0[j]);
            PIN(b1[j]);
        }
        UNROLL
        for (int64_t i = 0; i < tile.rows; i++) {
            vec a0 = vec_splat(a[i][word]), a1 = vec_splat(a[i][word + 1]);
            UNROLL
            for (int64_t j = first; j < first + count; j++)
                add_int16_dots(&sums[i * tile.vectors + j], add_halves(a0, b1[j]),
                               add_halves(a1, b0[j]));
        }
        UNROLL
        for (int64_t i = 0; i < tile.rows; i++) {
            UNROLL
            for (int64_t j = first; j < first + count; j++)
                add_int16_dots(&sums[i * tile.vectors + j], vec_splat(a[i][word + 2]),
                               vec_load(b + 2 * b_stride + j * LANES));
        }
    }
}

/* The widest tile leaves too few registers, and is taken in halves. */
ALWAYS_INLINE int64_t take_groups(vec *sums, register_tile tile, const element *const *a,
                                  int64_t *offset, const element **b, bool is_dense,
                                  int64_t count) {
    (void)is_dense; /* Integer operands always are. */
    range words = {*offset, *offset + (takes_fip(tile) ? count / 3 * 3 : 0)};
    bool halves = tile.vectors == NR_VECTORS && tile.rows > 4;
    take_columns(sums, tile, a, words, *b, 0, halves ? NR_VECTORS / 2 : tile.vectors);
    if (halves)
        take_columns(sums, tile, a, words, *b, NR_VECTORS / 2, NR_VECTORS / 2);
    *offset = words.last;
    *b += length_of(words) * tile.vectors * LANES;
    return count - length_of(words);
}

#define OPERAND_BITS 16
#include "kernels/gemm/integer_sums.h"

ALWAYS_INLINE vec add_integers(vec a, vec b) {
    return (vec)((unsigned_vec)a + (unsigned_vec)b);
}

static void store_pair_sums(const struct gemm *block, row_scale *scales) {
    enum { EVERY_THIRD = 0x49249 };
    const int64_t words = block->k / 3 * 3, stride = block->a.row_stride;
    for (int64_t first = 0; first < block->m; first += LANES) {
        const int64_t rows = smaller(block->m - first, LANES);
        vec sums[LANES] = {0};
        for (int64_t word = 0; word < words; word += LANES) {
            lane_bits lanes = first_lane_bits(smaller(words - word, LANES));
            lanes &= (lane_bits)(EVERY_THIRD >> word % 3);
            const element *at = block->a.data + first * stride + word;
            UNROLL
            for (int64_t i = 0; i < LANES; i++, at += i < rows ? stride : 0)
                add_int16_dots(&sums[i], vec_load_lanes(at, lanes), vec_load(at + 1));
        }
        unsigned_vec totals = -(unsigned_vec)vec_reduce_each(sums, LANES, add_integers);
        for (int64_t i = 0; i < rows; i++)
            scales[first + i].pair_sum = totals[i];
    }
}

static const struct fip_kernel kernel = {&micro_kernels, store_pair_sums};
const struct fip_kernel *const int16_fip_kernel = &kernel;
#else
const struct fip_kernel *const int16_fip_kernel = NULL;
#endif
