/* Copies matrices into the layouts that the GEMM reads fastest.
 *
 * A packed B is its panels, one after another. A panel holds NR columns and all K rows, in
 * row-major order. A narrower last panel is padded with zeros, to whole vectors only. */
#pragma once

#include "kernels/gemm/gemm.h"

/* A guess at the time to pack a vector's worth from memory. */
static const double PACK_VECTOR_NS = 0.06 * VECTOR_BYTES;

/* Copies to rows that are `stride` apart. */
void copy_matrix(element *to, int64_t stride, const matrix *from) PER_VARIANT(copy_matrix);

static inline int64_t packed_b_elements(int64_t k, int64_t n) {
    return capped_product(k, round_up(n, LANES));
}

/* A packed matrix of k rows and n columns, from one row and column on. That column starts a panel,
 * and the block that is used ends with a panel too. */
static inline gemm_b packed_b(const element *packed, int64_t k, int64_t n, int64_t row,
                              int64_t column) {
    return (gemm_b){packed + column * k + row * NR, NR, k * NR,
                    packed + n / NR * NR * k + row * round_up(n % NR, LANES)};
}

/* A place in scratch memory for a block of k rows. It takes k + 1 rows of whole panels at most: a
 * spare cache line keeps a row of all the panels out of a single cache set. */
static inline gemm_b scratch_b(element *scratch, int64_t k) {
    return (gemm_b){scratch, NR, k * NR + LINE_ELEMENTS};
}

/* Writes a block to the place that packed_b or scratch_b has given. */
void pack_b(gemm_b to, const matrix *from) PER_VARIANT(pack_b);

/* Copies one panel of any width and orientation, and pads its rows with zeros to whole vectors. */
void pack_panel(element *to, int64_t stride, const matrix *from) PER_VARIANT(pack_panel);

/* A B that is read where it lies. Only the columns after the last whole panel are packed, into the
 * scratch, and only if they end within a vector. */
static inline gemm_b b_in_place(const matrix *b, element *scratch) {
    gemm_b placed = {b->data, b->row_stride, NR};
    if (b->columns % LANES == 0)
        return placed;
    matrix edge = matrix_block(*b, (range){0, b->rows}, (range){b->columns / NR * NR, b->columns});
    placed.edge = scratch;
    pack_b(placed, &edge);
    return placed;
}
