/* The matrix product of blocks that fit in cache, under matmul and the convolutions.
 *
 * A strip of the left factor stays in the first-level cache while the right factor's panels pass by
 * from the second. The left is read one element at a time, so it needs no packing. */
#pragma once

#include "kernels/gemm/lookahead.h"
#include "kernels/partition/split_k.h"

enum {
    STRIP_ROWS = 6,
    PANEL_VECTORS = 2, /* a strip times a panel is 12 sums: with the factors, 15 registers */
    PANEL_COLUMNS = PANEL_VECTORS * LANES,
    /* A right factor of this size takes half of a second-level cache of 512 KiB. */
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = 1024 / ELEMENT_BYTES,
    BLOCK_ROWS = 64 * STRIP_ROWS,
};

typedef struct {
    const element *data;
    int64_t row_stride, depth_step;
} left_factor;

/* Its rows are read in whole vectors, so they must be padded to one. */
typedef struct {
    const element *data;
    int64_t depth_step, panel_step;
} right_factor;

typedef struct {
    int64_t rows, columns, depth;
    left_factor left;
    right_factor right;
    element *sums;
    int64_t sums_step;
    bool adds;           /* to the sums that are there */
    bool rectify;        /* afterwards */
    const element *bias; /* one for each row, or NULL */
    bool cold_left;      /* it has a depth_step of 1, and is worth prefetching */
    matrix ahead;        /* rows that the caller will need next, to be prefetched meanwhile */
} product;

/* Each sum is one chain of multiply-adds in order of depth, wherever it lies in the block. */
void multiply(const product *block) PER_VARIANT(multiply);

/* A guess at the time for that, with a left factor that comes from memory. */
double multiply_ns(int64_t rows, int64_t columns, int64_t depth) PER_VARIANT(multiply_ns);

/* The least odd number of cache lines that holds a row. Rows that far apart share no cache set. */
static inline int64_t odd_pitch(int64_t count) {
    return (divide_up(count, LINE_ELEMENTS) | 1) * LINE_ELEMENTS;
}
