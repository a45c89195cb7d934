/* Constant weights that a kernel has packed, and the product with them, under `linear` and a
 * model's convolutions.
 *
 * The weights are a B whose K is some taps of equally many channels; a dense layer has one tap. K
 * is cut into blocks, which are some whole taps or some channels of one. The blocks follow from the
 * shape alone, so neither the layout nor the order of a sum depends on the rows of A. */
#pragma once

#include "kernels/gemm/formats.h"
#include "kernels/gemm/operands.h"
#include "kernels/gemm/pack.h"

enum { MAX_BLOCK_TAPS = 64 };

/* The elements are panels, as in pack.h. A panel holds one block of K after another. */
struct weights {
    struct gemm_kernel kernel;
    int64_t taps, channels, columns;
    int64_t group; /* see panel_block */
    int64_t block_taps, block_channels, blocks;
    int64_t rows; /* of a panel */
};

struct weights weights_layout(struct packing_args packing, int64_t taps, int64_t channels,
                              int64_t columns) PER_VARIANT(weights_layout);

/* Each fails unless an argument suits the weights. `columns` counts those of all groups. */
bool check_packing(struct packing_args packing, td_error *error) PER_VARIANT(check_packing);
bool check_scales(const struct weights *weights, const td_tensor *scales, int64_t columns,
                  td_error *error) PER_VARIANT(check_scales);
bool check_quantization(const struct weights *weights, const td_tensor *given, td_error *error)
    PER_VARIANT(check_quantization);

static inline int64_t weights_elements(const struct weights *weights) {
    return packed_b_elements(weights->rows, weights->columns);
}

typedef struct {
    range taps, channels;
    range rows; /* of a panel */
} k_block;

k_block k_block_at(const struct weights *weights, int64_t number) PER_VARIANT(k_block_at);

static inline panel_block panel_block_at(const struct weights *weights, k_block k, int64_t column) {
    return (panel_block){length_of(k.taps) * length_of(k.channels),
                         smaller(round_up(weights->columns - column, LANES), NR), weights->group};
}

/* Where a block of K lies, in the panel that starts at `column`. */
static inline int64_t block_offset(const struct weights *weights, k_block k, int64_t column) {
    return column * weights->rows + k.rows.first * panel_block_at(weights, k, column).width;
}

/* Floats to be packed. A convolution's taps are numbered down the columns of its window. */
struct unpacked_weights {
    const element *data;
    int64_t channel_stride, column_stride;
    pair window;           /* whose taps lie in row-major order */
    const element *scales; /* optional: one for each column */
    int64_t scales_stride; /* from one group of K to the next */
};

/* Packing takes this many independent items, each of about WEIGHTS_ITEM_NS. */
static inline int64_t weights_items(const struct weights *weights) {
    return divide_up(weights->columns, NR) * weights->blocks;
}

enum { WEIGHTS_ITEM_NS = MAX_BLOCK_K * NR / 2 };

void pack_weights(const struct weights *weights, element *to, const struct unpacked_weights *from,
                  int64_t item, element *scratch) PER_VARIANT(pack_weights);

/* Writes some channels of one tap of the panel that starts at `column`, as rows of floats. */
void unpack_weights(const struct weights *weights, element *to, const element *packed,
                    int64_t column, int64_t tap, range channels) PER_VARIANT(unpack_weights);

/* Replaces denormal numbers by 0, in a whole number of vectors. Trained weights contain them, and
 * on Intel processors each use would cost a hundred cycles or so. */
void clear_denormals(element *weights, int64_t count) PER_VARIANT(clear_denormals);

enum { SUMS_ELEMENTS = (192 << 10) / ELEMENT_BYTES };

struct product_scratch {
    vec sums[SUMS_ELEMENTS / LANES]; /* of a result that becomes bytes */
    vec b[(HEADER_ROWS + MAX_BLOCK_K + 8) * NR_VECTORS];
    struct packed_a a;
};

/* The elements at the start of a thread's scratch that a product takes. */
enum { PRODUCT_SCRATCH = sizeof(struct product_scratch) / ELEMENT_BYTES };

/* Some rows of A times some of the weights. */
struct product {
    const struct weights *weights;
    const element *packed;
    range blocks;  /* of K; not empty */
    range columns; /* they start at a multiple of column_alignment */
    int64_t m;
    const element *a; /* if the rows are evenly spaced, and each has its taps side by side */
    int64_t a_stride;
    /* Or else: returns gemm.a_rows for some rows and a block of K. */
    const element *const *(*point_rows)(const void *context, range rows, k_block k);
    const void *context;
    element *c; /* at the first of `columns` */
    int64_t c_stride;
    const struct epilogue *epilogue;  /* placed at `c`; NULL to store plain sums */
    const quantization *quantization; /* of A; optional */
    void *scratch;
    /* A is uint8 already, in that quantisation. So is C if the epilogue gives_bytes. Their strides
     * then count bytes. */
    bool a_has_bytes;
    bool a_is_padded; /* a few bytes past the end of a row may be read */
};

/* Moves on by some floats, or by as many bytes. */
static inline element *skip_elements(const element *from, int64_t count, bool are_bytes) {
    return (element *)((const char *)from + count * (are_bytes ? 1 : ELEMENT_BYTES));
}

/* A panel, or half of one where whole panels would leave threads idle. A product of few rows waits
 * for its weights, so dividing the rows would gain nothing. */
int64_t column_alignment(const struct weights *weights, int64_t rows, int threads)
    PER_VARIANT(column_alignment);

/* Estimates the nanoseconds for m rows and n of the columns. Half panels are read with gaps. */
static inline double product_ns(const struct weights *weights, int64_t m, int64_t n, int64_t k) {
    return cold_gemm_ns(&weights->kernel, m, n, k) * (n % NR && n < weights->columns ? 1.3 : 1);
}

/* With one block of K, each element of the residual is read before that of the result is stored. */
static inline void plan_product_in_place(const struct weights *weights,
                                         const struct epilogue_args *epilogue, op_plan *plan) {
    if (weights->blocks == 1 && epilogue->residual.dtype && !epilogue->residual_last)
        plan->in_place = 1U << (epilogue->first_input + EPILOGUE_RESIDUAL);
}

void multiply_by_weights(const struct product *product) PER_VARIANT(multiply_by_weights);
