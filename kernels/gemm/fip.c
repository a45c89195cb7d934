#include "kernels/gemm/fip.h"

#include "kernels/simd/pin.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

#include <math.h>
#include <stdalign.h>

/* Prefetches for every three steps of K. With two tiles of A, they cover the next panel. */
enum { PREFETCHES = 3 };

/* The epilogue's tail waits for this many columns, as its loops are faster on long rows. */
enum { TAIL_COLUMNS = 256 };

/* Packing prefetches the row of A that is this far ahead. */
enum { ROWS_AHEAD = 4 };

enum {
    TILE_GROUP = FIP_MR * FIP_GROUP, /* the elements of one group in a tile of A */
    TILE_KC = FIP_MR * FIP_KC,
    THREE_ROWS = 3 * FIP_NR, /* of B */
};

/* Up to FIP_MR rows of A, scaled, for one block of K. */
struct a_tile {
    int64_t row, rows;
    element offsets[FIP_MR];    /* minus each row's sum of a0 a1 */
    element scales[FIP_MR];     /* undo the scaling */
    unsigned unscaled;          /* a bit for each row that is too large, too small or not finite */
    alignas(64) element data[]; /* [group][FIP_MR][FIP_GROUP] */
};
_Static_assert(FIP_MC / FIP_MR * (sizeof(struct a_tile) / ELEMENT_BYTES + TILE_KC) <= FIP_SCRATCH,
               "a block of A fits");

static int64_t tile_elements(const fip_layout *layout) {
    return (int64_t)sizeof(struct a_tile) / ELEMENT_BYTES + FIP_MR * layout->kc;
}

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
};

/* Packing A. */

/* Copies a row times the scales of B's rows, and gives the sums of squares and of pairs. */
ALWAYS_INLINE bool copy_row(element *to, const element *a, int64_t ahead, const element *factors,
                            int64_t k, element *squares, element *pairs) {
    vec square_sums[3] = {0}, pair_sums = {0};
    mask any = {0};
    for (; k >= FIP_GROUP; k -= FIP_GROUP, to += TILE_GROUP) {
        vec v[3];
        UNROLL
        for (int64_t i = 0; i < 3; i++, a += LANES, factors += LANES) {
            __builtin_prefetch(a + ahead);
            v[i] = vec_load(a) * vec_load(factors);
            square_sums[i] = vec_fma(v[i], v[i], square_sums[i]);
            any |= (mask)v[i];
            vec_store(to + i * LANES, v[i]);
        }
        pair_sums = vec_fma(v[0], v[1], pair_sums);
    }
    for (int64_t i = 0; i < k; i += LANES) {
        vec v = vec_load_up_to(a + i, k - i) * vec_load(factors + i);
        square_sums[0] = vec_fma(v, v, square_sums[0]);
        any |= (mask)v;
        vec_store(to + i, v);
    }
    *squares = vec_sum(square_sums[0] + square_sums[1] + square_sums[2]);
    *pairs = vec_sum(pair_sums);
    return mask_any((mask)((any & INT32_MAX) != 0));
}

static element power_of_two(int32_t exponent) {
    union {
        int32_t bits;
        float number;
    } power = {(exponent + 127) << 23};
    return power.number;
}

/* The exponent of the power of two that is nearest to the root of a normal number. */
static int32_t half_exponent(float square) {
    union {
        float number;
        int32_t bits;
    } given = {square};
    return (given.bits >> 24) - 63;
}

static void pack_tile(struct a_tile *tile, const struct fip_gemm *block, int64_t number, range k) {
    /* The tiles differ by one row at most, as a short one would wait for its own sums. */
    int64_t tiles = divide_up(block->m, FIP_MR), each = block->m / tiles, longer = block->m % tiles;
    tile->row = number * each + smaller(number, longer);
    tile->rows = each + (number < longer);
    const element *a = block->a + tile->row * block->a_stride + k.first;
    int64_t length = length_of(k);
    element *to = tile->data, factors[FIP_MR], share = 1 / (element)length;
    tile->unscaled = 0;
    for (int64_t i = 0; i < tile->rows; i++) {
        element squares, pairs;
        bool any =
            copy_row(to + i * FIP_GROUP, a + i * block->a_stride, ROWS_AHEAD * block->a_stride,
                     block->packed + k.first, length, &squares, &pairs);
        bool in_range = squares > 0x1p-80F && squares < 0x1p100F;
        int32_t exponent = in_range ? half_exponent(squares * share) : 0;
        factors[i] = power_of_two(-exponent);
        tile->scales[i] = any ? power_of_two(exponent) : 0;
        tile->offsets[i] = -pairs * factors[i] * factors[i];
        tile->unscaled |= (unsigned)(any && !in_range) << i;
    }
    for (int64_t rest = length; rest > 0; rest -= FIP_GROUP, to += TILE_GROUP) {
        for (int64_t i = 0; i < tile->rows; i++) {
            UNROLL
            for (int64_t j = 0; j < FIP_GROUP; j += LANES) {
                element *at = to + i * FIP_GROUP + j;
                if (j < rest)
                    vec_store(at, vec_load(at) * factors[i]);
            }
        }
    }
}

int64_t fip_packed_a_elements(fip_layout layout, int64_t m) {
    return divide_up(layout.k, layout.kc) * divide_up(m, FIP_MR) * tile_elements(&layout);
}

void fip_pack_a(element *to, const struct fip_gemm *block, int64_t tile) {
    const fip_layout *layout = &block->layout;
    to += tile * tile_elements(layout);
    for (range k = {0, 0}; k.last < layout->k;
         to += divide_up(block->m, FIP_MR) * tile_elements(layout)) {
        k = next_block(k, layout->kc, (range){0, layout->k});
        pack_tile((struct a_tile *)to, block, tile, k);
    }
}

/* The micro-kernel. */

/* Where the rows of a tile of A are, for each vector of B. There is a pointer into the middle of
 * each half of the tile, so that the offsets fit in one byte of an instruction. */
enum { HALF_MR = FIP_MR / 2, HALF_TILE = TILE_GROUP / 2 };
typedef struct {
    const element *middle[FIP_NR_VECTORS][2];
} a_cursor;

ALWAYS_INLINE a_cursor cursor_at(const element *a, bool embeds) {
    a_cursor cursor;
    UNROLL
    for (int64_t half = 0; half < 2; half++) {
        const element *middle = a + half * HALF_TILE + HALF_TILE / 2;
        if (embeds)
            HIDE(middle);
        cursor.middle[0][half] = middle;
        if (embeds)
            HIDE(middle);
        cursor.middle[1][half] = middle;
    }
    return cursor;
}

/* `step` is 0 or 1 for a pair, and 2 for the plain step. */
ALWAYS_INLINE vec broadcast_a(const a_cursor *a, int64_t row, int64_t step, int64_t vector) {
    return vec_splat(
        a->middle[vector][row / HALF_MR][row % HALF_MR * FIP_GROUP + step * LANES - HALF_TILE / 2]);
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

ALWAYS_INLINE void plain_step(vec *sums, register_tile tile, const a_cursor *a, int64_t step,
                              const element *b) {
    vec b_row[FIP_NR_VECTORS];
    load_row(b_row, b, tile.vectors);
    FOR_EACH_VECTOR (tile)
        multiply_add(&sums[i * tile.vectors + j], broadcast_a(a, i, step, j), b_row[j]);
}

/* With 32 registers the two kinds of step alternate, which spreads them evenly over the pipes. */
ALWAYS_INLINE void three_steps(vec *sums, register_tile tile, const a_cursor *a, const element *b) {
    const bool alternates = VECTOR_BYTES == 64;
    vec b0[FIP_NR_VECTORS], b1[FIP_NR_VECTORS], b2[FIP_NR_VECTORS];
    load_row(b0, b, tile.vectors);
    load_row(b1, b + FIP_NR, tile.vectors);
    if (alternates)
        load_row(b2, b + 2 * (int64_t)FIP_NR, tile.vectors);
    /* The plain step follows one row behind, so that it does not wait for its sum. */
    UNROLL
    for (int64_t i = 0; i <= tile.rows; i++) {
        UNROLL
        for (int64_t j = 0; j < tile.vectors; j++) {
            if (i < tile.rows)
                multiply_add(&sums[i * tile.vectors + j], broadcast_a(a, i, 0, j) + b1[j],
                             broadcast_a(a, i, 1, j) + b0[j]);
            if (alternates && i > 0)
                multiply_add(&sums[(i - 1) * tile.vectors + j], broadcast_a(a, i - 1, 2, j), b2[j]);
        }
    }
    if (!alternates)
        plain_step(sums, tile, a, 2, b + 2 * (int64_t)FIP_NR);
}

ALWAYS_INLINE void prefetch_outputs(const struct panel *panel, register_tile tile) {
    const struct epilogue *epilogue = panel->epilogue;
    UNROLL
    for (int64_t i = tile.row; i < tile.row + tile.rows; i++) {
        prefetch_bytes(panel->c + i * panel->c_stride, tile.vectors * VECTOR_BYTES);
        if (epilogue && epilogue->residual)
            prefetch_bytes(epilogue->residual + i * epilogue->residual_stride,
                           tile.vectors * VECTOR_BYTES);
    }
}

ALWAYS_INLINE void micro_kernel(struct panel *panel, const struct a_tile *a_tile,
                                register_tile tile, bool embeds) {
    vec sums[FIP_MR * FIP_NR_VECTORS];
    FOR_EACH_VECTOR (tile)
        sums[i * tile.vectors + j] = a_tile->offsets[i] + vec_load(panel->b + j * LANES);
    prefetch_outputs(panel, tile);
    const element *a = a_tile->data, *b = panel->b + FIP_HEADER;
    const char *prefetch = panel->prefetch;
    int64_t rest = panel->k, step = panel->prefetch_step;
    for (; rest >= FIP_GROUP; rest -= FIP_GROUP, a += TILE_GROUP - LANES) {
#pragma GCC unroll 1
        for (const element *end = a + LANES; a < end; a++, b += THREE_ROWS) {
            a_cursor cursor = cursor_at(a, embeds);
            three_steps(sums, tile, &cursor, b);
            UNROLL
            for (int64_t i = 0; i < PREFETCHES; i++)
                __builtin_prefetch(prefetch + i * step, 0, 2);
            prefetch += PREFETCHES * step;
        }
    }
    panel->prefetch = prefetch;
    for (; rest > 0; rest--, a++, b += FIP_NR) {
        a_cursor cursor = cursor_at(a, embeds);
        plain_step(sums, tile, &cursor, 0, b);
    }
    FOR_EACH_VECTOR (tile) {
        vec *sum = &sums[i * tile.vectors + j];
        *sum = *sum * vec_load(panel->b + FIP_NR + j * LANES) * a_tile->scales[i];
    }
    store_tile(panel->c, panel->c_stride, panel->accumulate, panel->epilogue, tile, sums);
}

typedef void micro_kernel_function(struct panel *panel, const struct a_tile *tile, int64_t row);

#define DEFINE_KERNEL(rows, name, vectors, embeds)                                           \
    static void name##_##rows(struct panel *panel, const struct a_tile *tile, int64_t row) { \
        int64_t lanes = panel->columns - ((vectors)-1) * (int64_t)LANES;                     \
        micro_kernel(panel, tile, (register_tile){row, 0, rows, vectors, lanes}, embeds);    \
    }
#define LIST_KERNEL(rows, name, vectors, embeds) name##_##rows,
#define UP_TO_4(f, ...) f(1, __VA_ARGS__) f(2, __VA_ARGS__) f(3, __VA_ARGS__) f(4, __VA_ARGS__)
#define FROM_5(f, ...) f(5, __VA_ARGS__) f(6, __VA_ARGS__) f(7, __VA_ARGS__) f(8, __VA_ARGS__)
#if VECTOR_BYTES == 64
#define EACH_HEIGHT(...) UP_TO_4(__VA_ARGS__) FROM_5(__VA_ARGS__)
#else
#define EACH_HEIGHT UP_TO_4
#endif
#define DEFINE_KERNELS(name, vectors, embeds)            \
    EACH_HEIGHT(DEFINE_KERNEL, name, vectors, embeds)    \
    static micro_kernel_function *const name[FIP_MR] = { \
        EACH_HEIGHT(LIST_KERNEL, name, vectors, embeds)}

DEFINE_KERNELS(narrow_kernels, 1, false);
DEFINE_KERNELS(wide_kernels, FIP_NR_VECTORS, false);
DEFINE_KERNELS(embedding_kernels, FIP_NR_VECTORS, true);

/* On Zen 4, a broadcast to a 64-byte register occupies a pipe that the arithmetic needs, but one
 * that is embedded in an instruction does not. So A is loaded anew for each vector of B. Zen 5 has
 * twice the arithmetic for its loads, and cannot afford that. The bits are the same either way. */
static bool embeds_a(void) {
#ifdef HAS_MASK_REGISTERS
    return __builtin_cpu_is("amdfam19h");
#else
    return false;
#endif
}

/* The kernels for a panel, by the height of the tile. */
static micro_kernel_function *const *kernels_for(int64_t columns) {
    return columns <= LANES ? narrow_kernels : embeds_a() ? embedding_kernels : wide_kernels;
}

/* The exceptions. */

/* One row by plain steps alone, in which an infinity stays one. */
static void plain_row(vec sums[FIP_NR_VECTORS], const struct panel *panel, const element *a,
                      element scale) {
    for (int64_t j = 0; j < FIP_NR_VECTORS; j++) {
        const element *b = panel->b + j * LANES;
        vec sum = {0};
        for (int64_t k = 0; k < panel->k; k++)
            sum =
                vec_fma(vec_splat(a[k / FIP_GROUP * TILE_GROUP + k % FIP_GROUP]),
                        vec_load(b + (FIP_HEADER_ROWS + fip_row_place(k, panel->k)) * FIP_NR), sum);
        sums[j] = sum * vec_load(b + FIP_NR) * scale;
    }
}

/* Goes through a buffer, for values that cannot be scaled. */
static void multiply_buffered(const struct panel *panel, const struct a_tile *tile,
                              bool is_finite) {
    vec buffer[FIP_MR][FIP_NR_VECTORS];
    wide_kernels[tile->rows - 1](&(struct panel){panel->b, panel->k, FIP_NR, (element *)buffer,
                                                 FIP_NR, .prefetch = panel->prefetch},
                                 tile, 0);
    for (int64_t i = 0; i < tile->rows; i++) {
        if (!is_finite || tile->unscaled >> i & 1)
            plain_row(buffer[i], panel, tile->data + i * FIP_GROUP, tile->scales[i]);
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
    micro_kernel_function *const *kernels = kernels_for(panel->columns);
    for (int64_t i = 0; i < count; i++) {
        const struct a_tile *tile = (const struct a_tile *)(tiles + i * stride);
        if (is_finite && !tile->unscaled)
            kernels[tile->rows - 1](panel, tile, tile->row);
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
    struct panel panel = {
        .b = block->packed + fip_panel_offset(*layout, number, first),
        .k = length_of(k),
        .c_stride = block->c_stride,
        .accumulate = k.first > block->k.first,
        .epilogue = is_last && block->epilogue ? &epilogue : NULL,
        .prefetch_step =
            smaller(divide_up(THREE_ROWS * (int64_t)ELEMENT_BYTES, count * PREFETCHES), 64)};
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
    enum { MIN_K = 96, MIN_N = 96 }; /* below these, scaling costs what the kernel saves */
    if (algorithm == GEMM_PLAIN || k == 0 || n == 0 || n > FIP_MAX_N)
        return false;
    return algorithm == GEMM_FIP || (has_separate_adders() && k >= MIN_K && n >= MIN_N);
}
