/* The GEMM of blocks that fit in cache, C = A B, under matmul, linear, attention and the
 * convolutions. docs/gemm.md has a picture.
 *
 * MR rows of A stay in L1 while the panels of B, each NR columns wide, pass by from L2. A is read
 * one element at a time, so it needs no packing. */
#pragma once

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/lookahead.h"

enum {
    MR = 6,
    TALL_MR = 8,
    /* The accumulators take three quarters of the vector registers. */
    NR_VECTORS = VECTOR_BYTES == 64 ? 4 : 2,
    NR = NR_VECTORS * LANES,
    /* A block of B with KC rows and NC columns takes half of an L2 of 512 KiB. */
    KC = 256,
    NC = 1024 / ELEMENT_BYTES,
    MC = 64 * MR,
};

typedef struct {
    const element *data;
    int64_t row_stride, k_stride;
} gemm_a;

/* Element (k, j) is at data[j / NR * panel_stride + k * k_stride + j % NR]. Rows are read in whole
 * vectors, so they must be padded to one. */
typedef struct {
    const element *data;
    int64_t k_stride, panel_stride;
    /* Optional: a last panel of under NR columns is here instead, with its rows padded to whole
     * vectors and no further. */
    const element *edge;
} gemm_b;

/* A quantised row of A stands for (integer - zero_point) * scale. */
typedef struct {
    element scale, zero_point;
    union {
        element sum;       /* of its bytes, less their zero points */
        uint32_t pair_sum; /* of 16-bit integers, negated; see int16_fip.c */
    };
} row_scale;

/* How the kernel for bytes ends its sums in registers, in place of an epilogue, where all rows have
 * one row_scale: clip((sum + bias) / scale, low, high) is rounded, and stored as a byte with the
 * zero point added. Without `bytes`, it is multiplied by the scale again, and stored in C. */
struct requantization {
    const element *bias; /* may be NULL */
    element scale, inverse, low, high;
    int32_t zero_point;
    uint8_t *bytes;
    int64_t bytes_stride;
};

struct gemm {
    int64_t m, n, k;
    gemm_a a;
    /* Optional, in place of `a`, for an indirect convolution. A row of A is then `taps` runs of k
     * consecutive elements, which start at a_rows[tap * m + row], and B has taps * k rows. */
    const element *const *a_rows;
    int64_t taps;
    gemm_b b;
    element *c;
    int64_t c_stride;
    bool accumulate;                  /* the product is added to what C holds */
    const struct epilogue *epilogue;  /* placed at C's first element; NULL to store plain sums */
    bool cold_a;                      /* A has a k_stride of 1, and is worth prefetching */
    bool cold_c;                      /* so are C and the residual, which go on below the block */
    const struct gemm_kernel *kernel; /* NULL for float_kernel */
    gemm_a row_scales; /* for a kernel of integers: a row_scale starts each of its rows */
    const struct fip_kernel *fip; /* runs in the place of `kernel`, if row_scales hold pair sums */
    bool a_has_bytes;             /* for pack_a: `k` and the strides of A count bytes */
    const struct requantization *requantization;
    matrix prefetch; /* what the caller reads next, to be fetched meanwhile */
};

/* Each sum is one chain of multiply-adds in the order of k, wherever it lies in the block. Which
 * NaN it gives may depend on the block, unless there is an epilogue. */
void gemm(const struct gemm *block) PER_VARIANT(gemm);

/* The rows of a tile. A narrow B takes more of them, to have enough sums to fill the pipes. */
static inline int64_t tile_height(int64_t n) {
    return n > NR / 2 ? MR : TALL_MR;
}

/* Estimates the nanoseconds for a GEMM. */
double gemm_ns(int64_t m, int64_t n, int64_t k) PER_VARIANT(gemm_ns);

/* The least odd number of cache lines that holds a row. Rows that far apart share no cache set. */
static inline int64_t odd_stride(int64_t count) {
    return (divide_up(count, LINE_ELEMENTS) | 1) * LINE_ELEMENTS;
}
