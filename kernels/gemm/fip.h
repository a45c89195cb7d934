/* A GEMM on packed weights by the fast inner product (FIP) of Winograd, 1968:
 *
 *     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * The last two terms belong to a row of A and to a column of B alone, and are summed beforehand. So
 * two steps of K take one multiply-add and two additions. That pays where additions have pipes of
 * their own: with a third, plain step, three steps keep two adders and two multipliers busy for one
 * cycle, where the multipliers alone would need one and a half.
 *
 * The sums a + b lose digits unless a and b are alike in size. So the rows of B, its columns and
 * the rows of A are each scaled by a power of two, to a root mean square near 1. docs/gemm.md has
 * the layouts, and says what this means for accuracy. */
#pragma once

#include "kernels/gemm/gemm.h"

enum {
    FIP_MR = LANES,
    FIP_NR_VECTORS = 2,
    FIP_NR = FIP_NR_VECTORS * LANES,
    /* K is taken three steps at a time: a pair, and a plain step. Packing takes this many. */
    FIP_GROUP = 3 * LANES,
    FIP_KC = 768,
    FIP_MC = 128,
    FIP_FEW_ROWS = 24,   /* up to which reading the weights sets the pace */
    FIP_MAX_N = 1 << 18, /* keeps the scaling of a row of B within one work item */
    FIP_HEADER_ROWS = 2, /* of a panel: minus the sum of b0 b1, and the columns' scales */
    FIP_HEADER = FIP_HEADER_ROWS * FIP_NR,
    FIP_SCRATCH = FIP_MC * (FIP_KC + LINE_ELEMENTS),
};

/* A packed matrix starts with the scale of each row. Blocks of up to FIP_KC rows follow, each of
 * which is a run of panels, FIP_NR columns wide. */
typedef struct {
    int64_t k, n;
    int64_t kc, panels;
} fip_layout;

/* Takes a k of 1 or more. */
static inline fip_layout fip_layout_of(int64_t k, int64_t n) {
    return (fip_layout){k, n, round_up(even_block_size(k, FIP_KC), FIP_GROUP),
                        divide_up(n, FIP_NR)};
}

static inline int64_t fip_elements(fip_layout layout) {
    int64_t rows = layout.k + FIP_HEADER_ROWS * divide_up(layout.k, layout.kc);
    return round_up(layout.k, LINE_ELEMENTS) + capped_product(rows, layout.panels * FIP_NR);
}

static inline int64_t fip_panel_elements(int64_t rows) {
    return (FIP_HEADER_ROWS + rows) * FIP_NR;
}

static inline int64_t fip_panel_offset(fip_layout layout, int64_t block, int64_t panel) {
    int64_t rows = length_of(block_of(block, layout.kc, layout.k));
    return round_up(layout.k, LINE_ELEMENTS) +
           block * layout.panels * fip_panel_elements(layout.kc) + panel * fip_panel_elements(rows);
}

/* An argument that pack_matrix and linear share. */
enum { GEMM_AUTO, GEMM_PLAIN, GEMM_FIP };
#define GEMM_ALGORITHM_ARG(state)                        \
    ARG(state, algorithm, ARG_CHOICE, "how to multiply", \
        .choices = (const char *const[]){"auto", "plain", "fip", NULL})

/* Whether weights of this shape are packed for FIP. With GEMM_AUTO they are where that is faster on
 * this processor. */
bool uses_fip(int algorithm, int64_t k, int64_t n) PER_VARIANT(uses_fip);

/* Packing takes two phases and the workspace. The function of each calls fip_pack_items. */
void plan_fip_packing(op_plan *plan, phase_function *run, const matrix *b)
    PER_VARIANT(plan_fip_packing);
void fip_pack_items(element *packed, const matrix *b, const struct work *work)
    PER_VARIANT(fip_pack_items);

struct fip_gemm {
    int64_t m;        /* FIP_MC at most */
    const element *a; /* at step 0 of K, which has a stride of 1 */
    int64_t a_stride;
    const element *packed;
    fip_layout layout;
    range k;       /* starts with a block, and is not empty */
    range columns; /* starts with a panel */
    element *c;
    int64_t c_stride;
    const struct epilogue *epilogue; /* placed at C's first element; NULL to store plain sums */
    element *scratch;                /* FIP_SCRATCH elements, aligned */
    const element *packed_a;         /* optional, for all of K: what fip_pack_a has made of `a` */
};

/* Scaling A takes as long as multiplying it by some 20 columns. Blocks that have the same rows can
 * share that work: fip_pack_a does it beforehand, for one of the rows' tiles of up to FIP_MR. */
int64_t fip_packed_a_elements(fip_layout layout, int64_t m) PER_VARIANT(fip_packed_a_elements);
void fip_pack_a(element *to, const struct fip_gemm *block, int64_t tile) PER_VARIANT(fip_pack_a);

/* The bits of an element depend on its own row of A, and on no other. */
void fip_gemm(const struct fip_gemm *block) PER_VARIANT(fip_gemm);

/* Estimates the nanoseconds for that. */
double fip_gemm_ns(int64_t m, int64_t n, int64_t k) PER_VARIANT(fip_gemm_ns);
