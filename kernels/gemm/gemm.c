/* Three loops around a micro-kernel: over blocks of rows, over panels of B, and over the register
 * tiles of one block in one panel. There is a micro-kernel for each height and width of tile. */
#include "kernels/gemm/gemm.h"

#include "kernels/simd/pin.h"

enum {
    /* These rows of A meet each panel of B in turn, while the panel stays in L1 if K is short. */
    BLOCK_OF_ROWS = MR * TALL_MR,
    PREFETCH_INTERVAL = 16, /* in steps of K */
    K_UNROLL = 4,
    /* A tile with a K this short takes less time than a cache miss, so A and C are prefetched
     * ROWS_AHEAD rows ahead rather than one tile. */
    SHORT_K = 64,
    ROWS_AHEAD = 24,
};

/* One call of the micro-kernel: some tiles of equal height, one below the other, in one panel. */
struct micro_tiles {
    range rows;
    int64_t column;
    int64_t lanes; /* that are in use in a row's last vector */
    const element *b;
    int64_t b_stride;
    lookahead ahead;
};

ALWAYS_INLINE void rank_one_update(vec *sums, register_tile tile, const element *const *a,
                                   int64_t a_offset, const element *b) {
    vec b_row[NR_VECTORS];
    UNROLL
    for (int64_t j = 0; j < tile.vectors; j++)
        b_row[j] = vec_load(b + j * LANES);
    FOR_EACH_VECTOR (tile) {
        vec *sum = &sums[i * tile.vectors + j];
        if (tile.vectors > 1) {
            vec_fma_in_place(sum, vec_splat(a[i][a_offset]), b_row[j]);
        } else { /* The compiler may embed the broadcast in the multiply-add. */
            *sum = vec_fma(vec_splat(a[i][a_offset]), b_row[j], *sum);
            PIN(*sum);
        }
    }
}

/* Takes `count` steps of K. With a row-major A and a packed B the strides are constants, so that
 * loop is unrolled with immediate offsets. */
ALWAYS_INLINE void take_steps(vec *sums, register_tile tile, const element *const *a,
                              int64_t *offset, int64_t a_stride, const element **b,
                              int64_t b_stride, int64_t count) {
    if (a_stride == 1 && b_stride == (int64_t)tile.vectors * LANES && tile.rows > 2) {
#pragma GCC unroll 1
        for (; count >= K_UNROLL; count -= K_UNROLL) {
            UNROLL
            for (int64_t k = 0; k < K_UNROLL; k++)
                rank_one_update(sums, tile, a, *offset + k, *b + k * tile.vectors * LANES);
            *offset += K_UNROLL;
            *b += (int64_t)K_UNROLL * tile.vectors * LANES;
        }
    }
#pragma GCC unroll 1
    for (; count > 0; count--) {
        rank_one_update(sums, tile, a, *offset, *b);
        *offset += a_stride;
        *b += b_stride;
    }
}

/* Asks for the lines of C while the sums are computed. If a row starts within a line, the tile to
 * its left has fetched that one. */
ALWAYS_INLINE void prefetch_tile(const element *c, int64_t stride, register_tile tile) {
    FOR_EACH_VECTOR (tile) {
        if ((tile.vectors - 1 - j) * LANES % LINE_ELEMENTS == 0)
            __builtin_prefetch(c + (tile.row + i) * stride + tile.column + (j + 1) * LANES - 1, 1);
    }
}

ALWAYS_INLINE void prefetch_outputs(const struct gemm *block, register_tile tile) {
    tile.row += block->cold_c && block->k <= SHORT_K ? ROWS_AHEAD : 0;
    prefetch_tile(block->c, block->c_stride, tile);
    if (block->cold_c && block->epilogue && block->epilogue->residual)
        prefetch_tile(block->epilogue->residual, block->epilogue->residual_stride, tile);
}

ALWAYS_INLINE void multiply_tile(const struct gemm *block, struct micro_tiles *at,
                                 register_tile tile) {
    vec sums[MR * NR_VECTORS];
    FOR_EACH_VECTOR (tile)
        sums[i * tile.vectors + j] = vec_splat(0);
    prefetch_outputs(block, tile);
    const element *a[TALL_MR], *b = at->b, *const *table = block->a_rows;
    int64_t a_stride = table ? 1 : block->a.k_stride, b_stride = at->b_stride;
    int64_t rows_ahead = block->k <= SHORT_K ? ROWS_AHEAD : tile.rows;
    int64_t next_a = block->cold_a && tile.column == 0 ? rows_ahead * block->a.row_stride : 0;
    int64_t interval = next_a || at->ahead.rest.rows > 0 ? PREFETCH_INTERVAL : block->k;
    for (int64_t tap = 0; tap < (table ? block->taps : 1); tap++) {
        UNROLL
        for (int64_t i = 0; i < tile.rows; i++)
            a[i] = table ? table[tap * block->m + tile.row + i]
                         : block->a.data + (tile.row + i) * block->a.row_stride;
        for (int64_t rest = block->k, offset = 0; rest > 0; rest -= interval) {
            look_ahead(&at->ahead);
            if (next_a) {
                UNROLL
                for (int64_t i = 0; i < tile.rows; i++)
                    __builtin_prefetch(a[i] + offset + next_a);
            }
            take_steps(sums, tile, a, &offset, a_stride, &b, b_stride, smaller(rest, interval));
        }
    }
    store_tile(block->c, block->c_stride, block->accumulate, block->epilogue, tile, sums);
}

typedef void micro_kernel_function(const struct gemm *block, struct micro_tiles *at);

#define DEFINE_KERNEL(height, vectors)                                                          \
    static void kernel_##height##x##vectors(const struct gemm *block, struct micro_tiles *at) { \
        for (int64_t row = at->rows.first; row < at->rows.last; row += (height))                \
            multiply_tile(block, at,                                                            \
                          (register_tile){row, at->column, height, vectors, at->lanes});        \
    }
#define LIST_KERNEL(height, vectors) [(vectors)-1][(height)-1] = kernel_##height##x##vectors,
#define EACH_HEIGHT(f, vectors) \
    f(1, vectors) f(2, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)
#if VECTOR_BYTES == 64
#define EACH_KERNEL(f) \
    EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4) f(8, 1) f(8, 2)
#else
#define EACH_KERNEL(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) f(8, 1)
#endif

EACH_KERNEL(DEFINE_KERNEL)
static micro_kernel_function *const kernels[NR_VECTORS][TALL_MR] = {EACH_KERNEL(LIST_KERNEL)};

/* Multiplies some rows of A by one panel. A tile of one or two rows would wait for its own sums, so
 * the last two tiles are evened out. */
static void multiply_panel(const struct gemm *block, struct micro_tiles *at, range rows,
                           int64_t vectors) {
    micro_kernel_function *const *by_height = kernels[vectors - 1];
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

double gemm_ns(int64_t m, int64_t n, int64_t k) {
    const double fma_ns = VECTOR_BYTES == 16 ? 0.25 : 0.17, a_ns = 0.04 * ELEMENT_BYTES;
    const double store_ns = 1, call_ns = 30;
    double vectors = (double)divide_up(n, LANES), busy_rows = (double)larger(m, 4);
    return (double)k * (busy_rows * vectors * fma_ns + (double)m * a_ns) +
           (double)m * vectors * store_ns + call_ns;
}
