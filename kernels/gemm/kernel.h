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

/* One block of K of one panel of B. */
typedef struct {
    int64_t k, width;
    int64_t group; /* the steps that share a scale, in a format that has groups */
} panel_block;

/* How packed weights are stored; formats.h has the list. */
struct weight_format {
    int64_t steps;                   /* of K, in a row */
    int64_t header_rows, group_rows; /* come before a block's steps, and before each group's */
    /* `from` has k rows of `width` floats. `scales` is NULL, or has such a row for each group, and
     * then the floats are the integers that those multiply. */
    void (*pack)(element *to, const element *from, const element *scales, const panel_block *block);
    /* Writes some steps as rows of floats. */
    void (*unpack)(element *to, const element *from, const panel_block *block, range steps);
};

/* Writes a block in the format that the micro-kernels read, and up to 8 rows more. */
typedef void widen_function(element *to, const element *from, const panel_block *block);

/* What makes floats bytes: round(x / scale) + zero_point, from 0 to 255. */
typedef struct {
    element scale, zero_point;
} quantization;

enum { MAX_BLOCK_K = 512, PACKED_A_ELEMENTS = (192 << 10) / ELEMENT_BYTES, MAX_PACKED_ROWS = MC };

struct packed_a {
    element gathered[LANES * (MAX_BLOCK_K + 3 * LINE_ELEMENTS)];
    element words[PACKED_A_ELEMENTS + LANES];
    row_scale scales[MAX_PACKED_ROWS];
    const element *rows[MAX_PACKED_ROWS];
};

static inline int64_t packed_row_stride(int64_t words) {
    return words > LINE_ELEMENTS ? odd_stride(words) : words;
}

/* Packs a block's rows of floats, up to the first that is not finite, and returns their number. If
 * there are any, it points the block to them. `given` may be NULL. */
typedef int64_t pack_a_function(struct gemm *block, const quantization *given, struct packed_a *to);

/* Quicker micro-kernels with the same sums, for a packed A whose rows have their pair sums. */
struct fip_kernel {
    const micro_kernel_table *micro_kernels;
    void (*store_pair_sums)(const struct gemm *block, row_scale *scales);
};

struct gemm_kernel {
    const micro_kernel_table *micro_kernels;
    int64_t kr;     /* the steps of K in a lane of their operands */
    double step_ns; /* of one vector of sums in one step of K */
    const struct weight_format *format;
    pack_a_function *pack_a; /* NULL if they read floats where those lie */
    bool takes_bytes;        /* they can read uint8 where it lies, and end with a requantization */
    widen_function *widen_b; /* for integers, where they cannot read the format as it is */
    const struct fip_kernel *fip; /* may be NULL */
};

/* Multiplies operands of the result's own type. */
extern const struct gemm_kernel float_kernel PER_VARIANT(float_kernel);

/* Estimates the nanoseconds for an item that fetches its part of A and of B anew. Prefetching hides
 * only some of that, and a model's weights do not stay in cache, so B may set the pace. */
double cold_gemm_ns(const struct gemm_kernel *kernel, int64_t m, int64_t n, int64_t k)
    PER_VARIANT(cold_gemm_ns);
