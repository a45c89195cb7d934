#include "kernels/gemm/gemm.h"

/* Prefetches are issued once in this many steps of K. */
enum { PREFETCH_INTERVAL = 16 };

/* One call of the micro-kernel: up to MR rows of A times one panel of B. */
struct micro_tile {
    int64_t row, column, lanes;
    const element *b;
    int64_t b_stride;
    lookahead next_a, ahead;
};

ALWAYS_INLINE void rank_one_update(vec *sums, register_tile tile, const element *const *a,
                                   int64_t a_offset, const element *b) {
    vec b_row[NR_VECTORS];
    UNROLL
    for (int64_t j = 0; j < tile.vectors; j++)
        b_row[j] = vec_load(b + j * LANES);
    FOR_EACH_VECTOR (tile) {
        vec *sum = &sums[i * tile.vectors + j];
        *sum = vec_fma(vec_splat(a[i][a_offset]), b_row[j], *sum);
    }
}

ALWAYS_INLINE void micro_kernel(const struct gemm *block, struct micro_tile *at, int rows,
                                int vectors) {
    register_tile tile = {at->row, at->column, rows, vectors, at->lanes};
    vec sums[MR * NR_VECTORS];
    FOR_EACH_VECTOR (tile) {
        sums[i * vectors + j] = vec_splat(0);
    }
    const element *a[MR], *b = at->b, *const *table = block->a_rows;
    int64_t a_stride = table ? 1 : block->a.k_stride, b_stride = at->b_stride;
    for (int64_t tap = 0; tap < (table ? block->taps : 1); tap++) {
        UNROLL
        for (int64_t i = 0; i < rows; i++)
            a[i] = table ? table[tap * block->m + at->row + i]
                         : block->a.data + (at->row + i) * block->a.row_stride;
        for (int64_t rest = block->k, offset = 0; rest > 0; rest -= PREFETCH_INTERVAL) {
            look_ahead(at->next_a.rest.rows > 0 ? &at->next_a : &at->ahead);
            /* With a constant count, gcc would unroll this early, and spill some of the sums. */
            for (int64_t k = smaller(rest, PREFETCH_INTERVAL); k > 0; k--) {
                rank_one_update(sums, tile, a, offset, b);
                offset += a_stride;
                b += b_stride;
            }
        }
    }
    store_tile(block->c, block->c_stride, block->accumulate, block->epilogue, tile, sums);
}

typedef void micro_kernel_function(const struct gemm *block, struct micro_tile *at);

#define DEFINE_KERNEL(rows, vectors)                                                         \
    static void kernel_##rows##x##vectors(const struct gemm *block, struct micro_tile *at) { \
        micro_kernel(block, at, rows, vectors);                                              \
    }
#define LIST_KERNEL(rows, vectors) [(vectors)-1][(rows)-1] = kernel_##rows##x##vectors,
#define EACH_HEIGHT(f, vectors) \
    f(1, vectors) f(2, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)
#if VECTOR_BYTES == 64
#define EACH_KERNEL(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4)
#else
#define EACH_KERNEL(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2)
#endif

EACH_KERNEL(DEFINE_KERNEL)
static micro_kernel_function *const kernels[NR_VECTORS][MR] = {EACH_KERNEL(LIST_KERNEL)};

/* A tile of one or two rows would wait for its own sums, so the last two tiles are evened out. */
static int64_t tile_rows(int64_t rest) {
    return rest <= MR ? rest : rest <= MR + 2 ? 4 : MR;
}

/* The next rows of A come first, and take half of the prefetching turns at most. */
static void plan_prefetches(const struct gemm *block, struct micro_tile *at) {
    int64_t tile_turns = divide_up(block->k, PREFETCH_INTERVAL) * (block->a_rows ? block->taps : 1);
    int64_t turns = divide_up(block->n, NR) * tile_turns;
    if (block->cold_a) {
        int64_t taken = smaller(turns / 2, MR * tile_turns / 2);
        at->next_a = lookahead_over((matrix){NULL, MR, block->k, block->a.row_stride, 1}, taken);
        turns -= taken;
    }
    at->ahead = lookahead_over(block->prefetch, turns * divide_up(block->m, MR));
}

/* Multiplies some rows of A by every panel. */
static void sweep_panels(const struct gemm *block, struct micro_tile *at, int64_t rows) {
    const struct epilogue *epilogue = block->epilogue;
    at->b = block->b.data;
    at->b_stride = block->b.k_stride;
    for (at->column = 0; at->column < block->n; at->column += NR) {
        int64_t columns = smaller(block->n - at->column, NR), last = (columns - 1) / LANES;
        at->lanes = columns - last * LANES;
        if (columns < NR && block->b.edge) {
            at->b = block->b.edge;
            at->b_stride = (last + 1) * LANES;
        }
        kernels[last][rows - 1](block, at);
        if (epilogue && epilogue->args->has_tail) {
            struct epilogue placed = epilogue_at(*epilogue, at->row, at->column);
            epilogue_tail(&placed, block->c + at->row * block->c_stride + at->column,
                          block->c_stride, rows, columns);
        }
        at->b += block->b.panel_stride;
    }
}

void gemm(const struct gemm *block) {
    struct micro_tile at; /* Clearing all of it would show in a stack of tiny matrices. */
    at.next_a.rest.rows = at.ahead.rest.rows = 0;
    if (block->cold_a || block->prefetch.rows > 0)
        plan_prefetches(block, &at);
    for (at.row = 0; at.row < block->m;) {
        int64_t rows = tile_rows(block->m - at.row), next = at.row + rows;
        if (block->cold_a)
            restart_lookahead(&at.next_a, block->a.data + next * block->a.row_stride,
                              tile_rows(block->m - next));
        sweep_panels(block, &at, rows);
        at.row = next;
    }
}

double gemm_ns(int64_t m, int64_t n, int64_t k) {
    const double fma_ns = VECTOR_BYTES == 16 ? 0.25 : 0.17, a_ns = 0.04 * ELEMENT_BYTES;
    const double store_ns = 1, call_ns = 30;
    double vectors = (double)divide_up(n, LANES), busy_rows = (double)larger(m, 4);
    return (double)k * (busy_rows * vectors * fma_ns + (double)m * a_ns) +
           (double)m * vectors * store_ns + call_ns;
}
