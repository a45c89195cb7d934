/* The kernel for floats, and the three loops around any kernel's micro-kernels: over blocks of
 * rows, over panels of B, and over the register tiles of one block in one panel. */
#include "kernels/gemm/micro_kernels.h"
#include "kernels/simd/pin.h"

#include <math.h>

/* These rows of A meet each panel of B in turn, while the panel stays in L1 if K is short. */
enum { BLOCK_OF_ROWS = MR * TALL_MR };

ALWAYS_INLINE void multiply_add(vec *sum, vec a, vec b, register_tile tile) {
    if (tile.vectors > 1) {
        vec_fma_in_place(sum, a, b);
    } else { /* The compiler may embed the broadcast in the multiply-add. */
        *sum = vec_fma(a, b, *sum);
        PIN(*sum);
    }
}

ALWAYS_INLINE void sums_to_floats(const struct gemm *block, const struct micro_tiles *at,
                                  register_tile tile, vec *sums) {
    (void)block, (void)at, (void)tile, (void)sums;
}

static void pack_floats(element *to, const element *from, const element *scales,
                        const panel_block *block) {
    (void)scales;
    memcpy(to, from, (size_t)(block->k * block->width) * ELEMENT_BYTES);
}

static void unpack_floats(element *to, const element *from, const panel_block *block, range steps) {
    memcpy(to, from + steps.first * block->width,
           (size_t)(length_of(steps) * block->width) * ELEMENT_BYTES);
}

static const struct weight_format float_format = {1, .pack = pack_floats, .unpack = unpack_floats};

const struct gemm_kernel float_kernel = {&micro_kernels, .kr = 1, .step_ns = 0.15,
                                         .format = &float_format};

/* Multiplies some rows of A by one panel. A tile of one or two rows would wait for its own sums, so
 * the last two tiles are evened out. */
static void multiply_panel(const struct gemm *block, struct micro_tiles *at, range rows,
                           int64_t vectors) {
    const struct gemm_kernel *kernel = block->kernel ? block->kernel : &float_kernel;
    micro_kernel_function *const *by_height =
        (*(block->fip ? block->fip->micro_kernels : kernel->micro_kernels))[vectors - 1];
    int64_t height = tile_height(vectors * LANES);
    int64_t rest = height == MR ? length_of(rows) % MR : length_of(rows) % TALL_MR;
    if (rest > 0 && rest <= 2 && rest < length_of(rows))
        rest += height;
    at->rows = (range){rows.first, rows.last - rest};
    if (length_of(at->rows) > 0)
        by_height[height - 1](block, at);
    for (; rest > 0; rest -= height) {
        height = rest > MR ? rest / 2 : rest;
        at->rows = next_block(at->rows, height, rows);
        by_height[height - 1](block, at);
    }
}

static void multiply_rows(const struct gemm *block, struct micro_tiles *at, range rows) {
    const struct epilogue *epilogue = block->epilogue;
    at->b = block->b.data;
    at->b_stride = block->b.k_stride;
    for (at->column = 0; at->column < block->n; at->column += NR) {
        int64_t columns = smaller(block->n - at->column, NR), vectors = divide_up(columns, LANES);
        at->lanes = columns - (vectors - 1) * LANES;
        if (columns < NR && block->b.edge) {
            at->b = block->b.edge;
            at->b_stride = vectors * LANES;
        }
        multiply_panel(block, at, rows, vectors);
        if (epilogue && epilogue->args->has_tail) {
            struct epilogue placed = epilogue_at(*epilogue, rows.first, at->column);
            epilogue_tail(&placed, block->c + rows.first * block->c_stride + at->column,
                          block->c_stride, length_of(rows), columns);
        }
        at->b += block->b.panel_stride;
    }
}

void gemm(const struct gemm *block) {
    struct micro_tiles at; /* Clearing all of it would show in a stack of tiny matrices. */
    at.ahead.rest.rows = 0;
    if (block->prefetch.rows > 0) {
        int64_t tiles = divide_up(block->n, NR) * divide_up(block->m, tile_height(block->n));
        int64_t turns = divide_up(block->k, PREFETCH_INTERVAL) * (block->a_rows ? block->taps : 1);
        at.ahead = lookahead_over(block->prefetch, tiles * turns);
    }
    for (range rows = {0, 0}; rows.last < block->m;) {
        int64_t rest = block->m - rows.last;
        rows = (range){rows.last, rows.last + (rest < BLOCK_OF_ROWS + MR ? rest : BLOCK_OF_ROWS)};
        multiply_rows(block, &at, rows);
    }
}

double cold_gemm_ns(const struct gemm_kernel *kernel, int64_t m, int64_t n, int64_t k) {
    const double fetch_ns = 0.004 * ELEMENT_BYTES, store_ns = 0.6, pack_ns = 0.9, widen_ns = 0.4;
    double vectors = (double)divide_up(n, LANES), rows = (double)m;
    double memory_ns = 0.035 * ELEMENT_BYTES * (double)n / (double)kernel->format->steps;
    double step_ns = fmax(rows * vectors * kernel->step_ns, memory_ns);
    step_ns += (double)m * fetch_ns + (double)n * fetch_ns / (double)kernel->format->steps;
    if (kernel->pack_a)
        step_ns += rows * pack_ns * ELEMENT_BYTES / VECTOR_BYTES;
    if (kernel->format->steps > kernel->kr)
        step_ns += vectors * widen_ns;
    return (double)k * step_ns + rows * vectors * store_ns;
}

double gemm_ns(int64_t m, int64_t n, int64_t k) {
    const double fma_ns = VECTOR_BYTES == 16 ? 0.25 : 0.17, a_ns = 0.04 * ELEMENT_BYTES;
    const double store_ns = 1, call_ns = 30;
    double vectors = (double)divide_up(n, LANES), busy_rows = (double)larger(m, 4);
    return (double)k * (busy_rows * vectors * fma_ns + (double)m * a_ns) +
           (double)m * vectors * store_ns + call_ns;
}
