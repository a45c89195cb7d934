#include "kernels/gemm/multiply.h"

/* Prefetching takes a turn for this many terms. Beside a busy hyperthread, each instruction in the
 * innermost loop costs time. */
enum { TURN_TERMS = 32 };

/* One strip times one panel. */
typedef struct {
    const element *left, *right, *bias;
    element *sums;
    int64_t sums_step;
    lookahead next_strip, ahead;
} tile_place;

ALWAYS_INLINE void store_tile(const product *block, const tile_place *at,
                              vec sums[STRIP_ROWS][PANEL_VECTORS], int rows, int vectors) {
    bool adds = block->adds, rectify = block->rectify;
    element *to = at->sums;
    int64_t step = at->sums_step;
    UNROLL
    for (int64_t row = 0; row < rows; row++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            element *cell = to + row * step + v * LANES;
            vec sum = adds ? sums[row][v] + vec_load(cell) : sums[row][v];
            vec_store(cell, vec_finish(sum, rectify));
        }
    }
}

ALWAYS_INLINE void add_term(vec sums[STRIP_ROWS][PANEL_VECTORS], const element *left,
                            int64_t row_stride, const element *right, int rows, int vectors) {
    vec across[PANEL_VECTORS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        across[v] = vec_load(right + v * LANES);
    UNROLL
    for (int64_t row = 0; row < rows; row++) {
        vec down = vec_splat(left[row * row_stride]);
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[row][v] = vec_fma(down, across[v], sums[row][v]);
    }
}

/* The micro-kernel. */
ALWAYS_INLINE void multiply_fixed(const product *block, tile_place *at, int rows, int vectors) {
    vec sums[STRIP_ROWS][PANEL_VECTORS];
    UNROLL
    for (int64_t row = 0; row < rows; row++) {
        __builtin_prefetch(at->sums + row * at->sums_step + vectors * (int64_t)LANES - 1, 1);
        sums[row][0] = sums[row][1] = vec_splat(at->bias ? at->bias[row] : 0);
    }
    const element *left = at->left, *right = at->right;
    int64_t row_stride = block->left.row_stride;
    int64_t left_step = block->left.depth_step, right_step = block->right.depth_step;
    for (int64_t rest = block->depth; rest > 0; rest -= TURN_TERMS) {
        look_ahead(at->next_strip.rest.rows > 0 ? &at->next_strip : &at->ahead);
        /* With a constant count, gcc would unroll this earlier, and spill some of the sums. */
#pragma GCC unroll 4
        for (int64_t k = smaller(rest, TURN_TERMS); k > 0; k--) {
            add_term(sums, left, row_stride, right, rows, vectors);
            left += left_step;
            right += right_step;
        }
    }
    store_tile(block, at, sums, rows, vectors);
}

ALWAYS_INLINE void multiply_rows(const product *block, tile_place *at, int64_t rows, int vectors) {
    switch (rows) {
    case 1:
        multiply_fixed(block, at, 1, vectors);
        break;
    case 2:
        multiply_fixed(block, at, 2, vectors);
        break;
    case 3:
        multiply_fixed(block, at, 3, vectors);
        break;
    case 4:
        multiply_fixed(block, at, 4, vectors);
        break;
    case 5:
        multiply_fixed(block, at, 5, vectors);
        break;
    default:
        multiply_fixed(block, at, STRIP_ROWS, vectors);
    }
}

static __attribute__((noinline)) void multiply_tile(const product *block, tile_place *at,
                                                    int64_t rows, int64_t columns) {
    if (columns > LANES)
        multiply_rows(block, at, rows, PANEL_VECTORS);
    else
        multiply_rows(block, at, rows, 1);
}

/* A tile that ends within a vector goes through a buffer. */
static void multiply_edge(const product *block, tile_place *at, int64_t rows, int64_t columns) {
    vec buffer[STRIP_ROWS][PANEL_VECTORS];
    element *sums = at->sums;
    int64_t step = at->sums_step, whole = columns / LANES, rest = columns % LANES;
    for (int64_t row = 0; block->adds && row < rows; row++) {
        const element *from = sums + row * step;
        if (whole)
            buffer[row][0] = vec_load(from);
        buffer[row][whole] = vec_load_first(from + whole * LANES, rest);
    }
    at->sums = (element *)buffer;
    at->sums_step = PANEL_COLUMNS;
    multiply_tile(block, at, rows, columns);
    at->sums = sums;
    at->sums_step = step;
    for (int64_t row = 0; row < rows; row++) {
        element *to = sums + row * step;
        if (whole)
            vec_store(to, buffer[row][0]);
        copy_few(to + whole * LANES, &buffer[row][whole], rest);
    }
}

/* A strip of one or two rows would wait for its own sums, so the last two strips are evened out. */
static int64_t strip_rows(int64_t rest) {
    return rest <= STRIP_ROWS ? rest : rest <= STRIP_ROWS + 2 ? 4 : STRIP_ROWS;
}

/* The next strip comes first, and takes half of a strip's turns at most. */
static void plan_lookaheads(const product *block, tile_place *at) {
    int64_t turns_in_tile = divide_up(block->depth, TURN_TERMS);
    int64_t turns = divide_up(block->columns, PANEL_COLUMNS) * turns_in_tile;
    if (block->cold_left) {
        int64_t taken = smaller(turns / 2, STRIP_ROWS * turns_in_tile / 2);
        matrix strip = {NULL, STRIP_ROWS, block->depth, block->left.row_stride, 1};
        at->next_strip = lookahead_over(strip, taken);
        turns -= taken;
    }
    at->ahead = lookahead_over(block->ahead, turns * (block->rows / STRIP_ROWS));
}

void multiply(const product *block) {
    const left_factor *left = &block->left;
    tile_place at; /* to clear all of it would show in a stack of tiny products */
    at.sums_step = block->sums_step;
    at.next_strip.rest.rows = at.ahead.rest.rows = 0;
    if (block->cold_left || block->ahead.rows > 0)
        plan_lookaheads(block, &at);
    for (int64_t row = 0, rows; row < block->rows; row += rows) {
        rows = strip_rows(block->rows - row);
        at.left = left->data + row * left->row_stride;
        at.right = block->right.data;
        at.bias = block->bias ? block->bias + row : NULL;
        at.sums = block->sums + row * block->sums_step;
        if (block->cold_left)
            restart_lookahead(&at.next_strip, at.left + rows * left->row_stride,
                              strip_rows(block->rows - row - rows));
        for (int64_t columns = block->columns; columns > 0; columns -= PANEL_COLUMNS) {
            if (columns >= PANEL_COLUMNS || columns == LANES)
                multiply_tile(block, &at, rows, columns);
            else
                multiply_edge(block, &at, rows, columns);
            at.right += block->right.panel_step;
            at.sums += PANEL_COLUMNS;
        }
    }
}

double multiply_ns(int64_t rows, int64_t columns, int64_t depth) {
    const double fma_ns = VECTOR_BYTES == 16 ? 0.25 : 0.17, left_ns = 0.04 * ELEMENT_BYTES;
    const double store_ns = 1, call_ns = 30;
    double vectors = (double)divide_up(columns, LANES), busy_rows = (double)larger(rows, 4);
    return (double)depth * (busy_rows * vectors * fma_ns + (double)rows * left_ns) +
           (double)rows * vectors * store_ns + call_ns;
}
