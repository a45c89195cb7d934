#include "kernels/gemm/fip.h"

#include "kernels/gemm/fip_tile.h"
#include "kernels/simd/pin.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

#include <math.h>

enum {
    /* For every three steps of K. Two calls of the micro-kernel then cover the next panel. */
    MAX_PREFETCHES = 3,
    /* The epilogue's tail waits for this many columns, as its loops are faster on long rows. */
    TAIL_COLUMNS = 256,
    THREE_ROWS = 3 * FIP_NR, /* of B */
};

/* One call of the micro-kernel, but for its tile of A. */
struct panel {
    const element *b; /* its header */
    int64_t k, columns;
    element *c;
    int64_t c_stride;
    bool accumulate;
    const struct epilogue *epilogue;
    const char *prefetch; /* moves on by `prefetch_step` with each prefetch */
    int64_t prefetch_step;
    bool prefetches_often;
};

/* The micro-kernel has two shapes. A tall one takes a whole tile of A and one vector of a panel. A
 * wide one takes half a tile and both vectors. */

/* Where both halves of a tile of A are, at some step of K. */
typedef struct {
    const element *halves[2];
} a_cursor;

ALWAYS_INLINE vec broadcast_a(a_cursor a, register_tile tile, int64_t row, int64_t step) {
    int64_t lane = tile.vectors == 1 ? lane_of(row, tile.rows) : row;
    return vec_splat(a.halves[lane / HALF_MR][step * HALF_MR + lane % HALF_MR]);
}

ALWAYS_INLINE a_cursor advanced(a_cursor a, int64_t steps) {
    return (a_cursor){{a.halves[0] + steps * HALF_MR, a.halves[1] + steps * HALF_MR}};
}

ALWAYS_INLINE void load_row(vec row[FIP_NR_VECTORS], const element *b, int vectors) {
    UNROLL
    for (int64_t j = 0; j < vectors; j++) {
        row[j] = vec_load(b + j * LANES);
        PIN(row[j]);
    }
}

ALWAYS_INLINE void multiply_add(vec *sum, vec a, vec b) {
    *sum = vec_fma(a, b, *sum);
    PIN(*sum);
}

ALWAYS_INLINE void plain_step(vec *sums, register_tile tile, a_cursor a, const element *b) {
    vec b_row[FIP_NR_VECTORS];
    load_row(b_row, b, tile.vectors);
    FOR_EACH_VECTOR (tile)
        multiply_add(&sums[i * tile.vectors + j], broadcast_a(a, tile, i, 0), b_row[j]);
}

/* With 32 registers the two kinds of step alternate, which spreads them evenly over the pipes. The
 * plain step follows one row behind, so that it does not wait for its sum. */
ALWAYS_INLINE void three_steps(vec *sums, register_tile tile, a_cursor a, const element *b) {
    const bool alternates = VECTOR_BYTES == 64;
    vec b0[FIP_NR_VECTORS], b1[FIP_NR_VECTORS], b2[FIP_NR_VECTORS];
    load_row(b0, b, tile.vectors);
    load_row(b1, b + FIP_NR, tile.vectors);
    if (alternates)
        load_row(b2, b + 2 * (int64_t)FIP_NR, tile.vectors);
    UNROLL
    for (int64_t i = 0; i <= tile.rows; i++) {
        UNROLL
        for (int64_t j = 0; j < tile.vectors; j++) {
            if (i < tile.rows)
                multiply_add(&sums[i * tile.vectors + j], broadcast_a(a, tile, i, 0) + b1[j],
                             broadcast_a(a, tile, i, 1) + b0[j]);
            if (alternates && i > 0)
                multiply_add(&sums[(i - 1) * tile.vectors + j], broadcast_a(a, tile, i - 1, 2),
                             b2[j]);
        }
    }
    if (!alternates)
        plain_step(sums, tile, advanced(a, 2), b + 2 * (int64_t)FIP_NR);
}

ALWAYS_INLINE void prefetch_outputs(const struct panel *panel, register_tile tile) {
    const struct epilogue *epilogue = panel->epilogue;
    const element *c = panel->c + tile.row * panel->c_stride + tile.column;
    for (int64_t i = 0; i < tile.rows; i++, c += panel->c_stride)
        prefetch_bytes(c, tile.vectors * VECTOR_BYTES);
    if (!epilogue || !epilogue->residual)
        return;
    const element *residual =
        epilogue->residual + tile.row * epilogue->residual_stride + tile.column;
    for (int64_t i = 0; i < tile.rows; i++, residual += epilogue->residual_stride)
        prefetch_bytes(residual, tile.vectors * VECTOR_BYTES);
}

ALWAYS_INLINE void take_steps(vec *sums, struct panel *panel, register_tile tile, a_cursor a) {
    const element *b = panel->b + FIP_HEADER + tile.column;
    const char *prefetch = panel->prefetch;
    int64_t rest = panel->k, step = panel->prefetch_step;
    bool prefetches_often = panel->prefetches_often;
#pragma GCC unroll 1
    for (; rest >= 3; rest -= 3, a = advanced(a, 3), b += THREE_ROWS) {
        three_steps(sums, tile, a, b);
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += step;
        UNROLL
        for (int64_t i = 1; prefetches_often && i < MAX_PREFETCHES; i++, prefetch += step)
            __builtin_prefetch(prefetch, 0, 2);
    }
    panel->prefetch = prefetch;
#pragma GCC unroll 1
    for (; rest > 0; rest--, a = advanced(a, 1), b += FIP_NR)
        plain_step(sums, tile, a, b);
}

/* `first` is the register tile's first row within the tile of A. */
ALWAYS_INLINE void micro_kernel(struct panel *panel, const struct a_tile *a_tile, int64_t first,
                                register_tile tile) {
    const element *header = panel->b + tile.column, *second = a_tile->data + panel->k * HALF_MR;
    vec sums[FIP_MR];
    FOR_EACH_VECTOR (tile)
        sums[i * tile.vectors + j] = a_tile->offsets[first + i] + vec_load(header + j * LANES);
    prefetch_outputs(panel, tile);
    take_steps(sums, panel, tile, (a_cursor){{first > 0 ? second : a_tile->data, second}});
    FOR_EACH_VECTOR (tile) {
        vec *sum = &sums[i * tile.vectors + j];
        *sum = *sum * vec_load(header + FIP_NR + j * LANES) * a_tile->scales[first + i];
    }
    store_tile(panel->c, panel->c_stride, panel->accumulate, panel->epilogue, tile, sums);
}

/* `row` is that of C for the tile's first. `part` is the first column for a tall kernel, and the
 * first row within the tile for a wide one. */
typedef void micro_kernel_function(struct panel *panel, const struct a_tile *tile, int64_t row,
                                   int64_t part);

#define DEFINE_TALL(rows)                                                                         \
    static void tall_##rows(struct panel *panel, const struct a_tile *tile, int64_t row,          \
                            int64_t part) {                                                       \
        micro_kernel(panel, tile, 0,                                                              \
                     (register_tile){row, part, rows, 1, smaller(panel->columns - part, LANES)}); \
    }
#define DEFINE_WIDE(rows)                                                                  \
    static void wide_##rows(struct panel *panel, const struct a_tile *tile, int64_t row,   \
                            int64_t part) {                                                \
        micro_kernel(                                                                      \
            panel, tile, part,                                                             \
            (register_tile){row + part, 0, rows, FIP_NR_VECTORS, panel->columns - LANES}); \
    }
#define LIST_TALL(rows) tall_##rows,
#define LIST_WIDE(rows) wide_##rows,
#if VECTOR_BYTES == 64
#define EACH_WIDE(f) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8)
#define EACH_TALL(f) EACH_WIDE(f) f(9) f(10) f(11) f(12) f(13) f(14) f(15) f(16)
#elif VECTOR_BYTES == 32
#define EACH_WIDE(f) f(1) f(2) f(3) f(4)
#define EACH_TALL(f) EACH_WIDE(f) f(5) f(6) f(7) f(8)
#else
#define EACH_WIDE(f) f(1) f(2)
#define EACH_TALL(f) EACH_WIDE(f) f(3) f(4)
#endif

EACH_TALL(DEFINE_TALL)
EACH_WIDE(DEFINE_WIDE)
static micro_kernel_function *const tall_kernels[FIP_MR] = {EACH_TALL(LIST_TALL)};
static micro_kernel_function *const wide_kernels[HALF_MR] = {EACH_WIDE(LIST_WIDE)};

/* On Zen 4, a broadcast to a 64-byte register occupies a pipe that the arithmetic needs. A tall
 * kernel uses each element of A once, so its broadcasts are embedded in the arithmetic. Zen 5 has
 * twice the arithmetic for its loads, and needs the wide one. The bits are the same either way. */
static bool prefers_tall(void) {
#ifdef HAS_MASK_REGISTERS
    return __builtin_cpu_is("amdfam19h");
#else
    return false;
#endif
}

static void multiply_tile(struct panel *panel, const struct a_tile *tile, int64_t row) {
    if (panel->columns <= LANES || prefers_tall()) {
        for (int64_t column = 0; column < panel->columns; column += LANES)
            tall_kernels[tile->rows - 1](panel, tile, row, column);
        return;
    }
    int64_t half = first_half(tile->rows);
    wide_kernels[half - 1](panel, tile, row, 0);
    if (tile->rows > half)
        wide_kernels[tile->rows - half - 1](panel, tile, row, half);
}

/* The exceptions. */

/* One row by plain steps alone, in which an infinity stays one. */
static void plain_row(vec sums[FIP_NR_VECTORS], const struct panel *panel, const element *a,
                      element scale) {
    for (int64_t j = 0; j < FIP_NR_VECTORS; j++) {
        const element *b = panel->b + j * LANES;
        vec sum = {0};
        for (int64_t k = 0; k < panel->k; k++)
            sum = vec_fma(vec_splat(a[k * HALF_MR]), vec_load(b + FIP_HEADER + k * FIP_NR), sum);
        sums[j] = sum * vec_load(b + FIP_NR) * scale;
    }
}

/* Goes through a buffer, for values that cannot be scaled. */
static void multiply_buffered(const struct panel *panel, const struct a_tile *tile,
                              bool is_finite) {
    vec buffer[FIP_MR][FIP_NR_VECTORS];
    multiply_tile(&(struct panel){panel->b, panel->k, FIP_NR, (element *)buffer, FIP_NR,
                                  .prefetch = panel->prefetch},
                  tile, 0);
    for (int64_t i = 0; i < tile->rows; i++) {
        int64_t lane = lane_of(i, tile->rows);
        if (!is_finite || tile->unscaled >> i & 1)
            plain_row(buffer[i], panel,
                      tile->data + lane / HALF_MR * panel->k * HALF_MR + lane % HALF_MR,
                      tile->scales[i]);
        for (int64_t column = 0; column < panel->columns; column += LANES) {
            register_tile place = {tile->row + i, column, 1, 1,
                                   smaller(panel->columns - column, LANES)};
            store_tile(panel->c, panel->c_stride, panel->accumulate, panel->epilogue, place,
                       &buffer[i][column / LANES]);
        }
    }
}

/* The loops around it. */

static void multiply_panel(struct panel *panel, const element *tiles, int64_t count,
                           int64_t stride) {
    /* Packing marks a panel with a weight that is not finite by a NaN in its header. */
    bool is_finite = !isnan(panel->b[0]);
    for (int64_t i = 0; i < count; i++) {
        const struct a_tile *tile = (const struct a_tile *)(tiles + i * stride);
        if (is_finite && !tile->unscaled)
            multiply_tile(panel, tile, tile->row);
        else
            multiply_buffered(panel, tile, is_finite);
    }
}

/* What is read after the last panel in a block of K. At the very end, it guesses that the thread
 * goes on to the next columns. After the last of those, a few rows are likely to be all there are,
 * so the last panel is named again and no bandwidth is wasted. */
static const element *next_panel(const struct fip_gemm *block, range k) {
    const fip_layout *layout = &block->layout;
    bool is_last = k.last == block->k.last;
    int64_t column = is_last ? block->columns.last % layout->n : block->columns.first;
    int64_t step = is_last ? block->k.first : k.last;
    if (is_last && column == 0 && block->m <= FIP_FEW_ROWS) {
        column = layout->n - 1;
        step = k.first;
    }
    return block->packed + fip_panel_offset(*layout, step / layout->kc, column / FIP_NR);
}

static void multiply_block(const struct fip_gemm *block, const element *tiles, int64_t count,
                           range k) {
    const fip_layout *layout = &block->layout;
    int64_t number = k.first / layout->kc, first = block->columns.first / FIP_NR;
    int64_t n = length_of(block->columns), size = fip_panel_elements(length_of(k));
    bool is_last = k.last == block->k.last;
    struct epilogue epilogue;
    struct panel panel = {.b = block->packed + fip_panel_offset(*layout, number, first),
                          .k = length_of(k),
                          .c_stride = block->c_stride,
                          .accumulate = k.first > block->k.first,
                          .epilogue = is_last && block->epilogue ? &epilogue : NULL,
                          .prefetches_often = 2 * count * LINE_ELEMENTS < THREE_ROWS};
    int64_t prefetches = 2 * count * (panel.prefetches_often ? MAX_PREFETCHES : 1);
    panel.prefetch_step = smaller(divide_up(THREE_ROWS * (int64_t)ELEMENT_BYTES, prefetches), 64);
    for (int64_t column = 0; column < n; column += FIP_NR, panel.b += size) {
        panel.columns = smaller(n - column, FIP_NR);
        panel.c = block->c + column;
        panel.prefetch = (const char *)(panel.b + size);
        if (column + FIP_NR >= n)
            panel.prefetch = (const char *)next_panel(block, k);
        if (panel.epilogue)
            epilogue = epilogue_at(*block->epilogue, 0, column);
        multiply_panel(&panel, tiles, count, tile_elements(layout));
        int64_t end = column + panel.columns, start = column / TAIL_COLUMNS * TAIL_COLUMNS;
        if (panel.epilogue && epilogue.args->has_tail && (end == n || end % TAIL_COLUMNS == 0)) {
            epilogue = epilogue_at(*block->epilogue, 0, start);
            epilogue_tail(&epilogue, block->c + start, panel.c_stride, block->m, end - start);
        }
    }
}

void fip_gemm(const struct fip_gemm *block) {
    int64_t count = divide_up(block->m, FIP_MR), stride = tile_elements(&block->layout);
    const element *tiles = block->packed_a ? block->packed_a : block->scratch;
    for (range k = {0, block->k.first}; k.last < block->k.last;) {
        k = next_block(k, block->layout.kc, block->k);
        for (int64_t i = 0; !block->packed_a && i < count; i++)
            pack_tile((struct a_tile *)(block->scratch + i * stride), block, i, k);
        multiply_block(block, tiles, count, k);
        if (block->packed_a)
            tiles += count * stride;
    }
}

double fip_gemm_ns(int64_t m, int64_t n, int64_t k) {
    enum { MEMORY_BOUND_ROWS = 16 }; /* fewer take no less time */
    const double step_ns = 0.1, a_element_ns = 1.5 * ELEMENT_BYTES / VECTOR_BYTES,
                 b_vector_ns = 0.3, call_ns = 100;
    double vectors = (double)divide_up(n, LANES), rows = (double)larger(m, MEMORY_BOUND_ROWS);
    return (double)k * (vectors * (rows * step_ns + b_vector_ns) + (double)m * a_element_ns) +
           call_ns;
}

static bool has_separate_adders(void) {
#if defined __x86_64__ && defined __FMA__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

bool uses_fip(int algorithm, int64_t k, int64_t n) {
    enum { MIN_K = 64, MIN_N = 64 }; /* below these, scaling costs what the kernel saves */
    if (algorithm == GEMM_PLAIN || k == 0 || n == 0 || n > FIP_MAX_N)
        return false;
    return algorithm == GEMM_FIP || (has_separate_adders() && k >= MIN_K && n >= MIN_N);
}
