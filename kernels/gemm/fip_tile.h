/* The rows of A as the fast inner product's micro-kernel reads them: scaled, and transposed. */
#pragma once

#include "kernels/gemm/fip.h"

#include <stdalign.h>

enum { HALF_MR = FIP_MR / 2, TILE_KC = FIP_MR * FIP_KC };

/* Up to FIP_MR rows of A, scaled, for one block of K. Its two halves share the rows evenly. */
struct a_tile {
    int64_t row, rows;
    element scales[FIP_MR];     /* undo the scaling; 0 for a row of zeros */
    element offsets[FIP_MR];    /* minus the sum of a0 a1 */
    unsigned unscaled;          /* a bit for each row that is too large, too small or not finite */
    alignas(64) element data[]; /* [2][K][HALF_MR] */
};
_Static_assert(FIP_MC / FIP_MR * (sizeof(struct a_tile) / ELEMENT_BYTES + TILE_KC) <= FIP_SCRATCH,
               "a block of A fits");

static inline int64_t tile_elements(const fip_layout *layout) {
    return (int64_t)sizeof(struct a_tile) / ELEMENT_BYTES + FIP_MR * layout->kc;
}

ALWAYS_INLINE int64_t first_half(int64_t rows) {
    return (rows + 1) / 2;
}

/* A row's place among the FIP_MR of both halves. */
ALWAYS_INLINE int64_t lane_of(int64_t row, int64_t rows) {
    return row < first_half(rows) ? row : row - first_half(rows) + HALF_MR;
}

/* Fills the block's tile of that number, for one block of K. */
void pack_tile(struct a_tile *tile, const struct fip_gemm *block, int64_t number, range k)
    PER_VARIANT(fip_pack_tile);
