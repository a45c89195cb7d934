/* A GEMM kernel: all that differs from one kind of operands to another. The loops around it, the
 * epilogue and the operators are written once, over this descriptor.
 *
 * Every kernel keeps its sums in lanes as wide as an `element`, so all have the same tile of MR by
 * NR, which the vector registers set. Narrower operands are packed KR steps of K to an `element`,
 * and then are addressed as floats are. */
#pragma once

#include "kernels/gemm/gemm.h"

/* One call of a micro-kernel: some tiles of equal height, one below the other, in one panel. */
struct micro_tiles {
    range rows;
    int64_t column;
    int64_t lanes; /* that are in use in a row's last vector */
    const element *b;
    int64_t b_stride;
    lookahead ahead;
};

typedef void micro_kernel_function(const struct gemm *block, struct micro_tiles *at);

/* There is a micro-kernel for each width of tile, in vectors, and each height. */
typedef micro_kernel_function *const micro_kernel_table[NR_VECTORS][TALL_MR];

enum { PREFETCH_INTERVAL = 16 }; /* the steps of K between a micro-kernel's calls of look_ahead */

struct gemm_kernel {
    const micro_kernel_table *micro_kernels;
    int64_t kr;     /* the steps of K in an `element` of packed B */
    double step_ns; /* of one vector of sums in one step of K */
    /* Packs one block of K of one panel. `from` has k rows of `width` floats, and so has `to`
     * after k is divided by KR. */
    void (*pack_b)(element *to, const element *from, int64_t k, int64_t width);
};

/* Multiplies operands of the result's own type. */
extern const struct gemm_kernel float_kernel PER_VARIANT(float_kernel);

/* Estimates the nanoseconds for an item that fetches its part of A and of B anew. Prefetching hides
 * only some of that, and a model's weights do not stay in cache, so B may set the pace. */
double cold_gemm_ns(const struct gemm_kernel *kernel, int64_t m, int64_t n, int64_t k)
    PER_VARIANT(cold_gemm_ns);
