#include "kernels/gemm/matrices.h"

#include "kernels/gemm/axpy.h"
#include "kernels/gemm/dots.h"

enum {
    THIN = 8,
    VERY_THIN = 3,
    STREAMS = 16, /* rows of a right factor in place that the processor can prefetch at once */
    IN_PLACE_COLUMNS = 8 * BLOCK_COLUMNS,
    MOST_BLOCKS = 2048, /* are added one after the other */
    RIGHT_SCRATCH = 2 * BLOCK_DEPTH * BLOCK_COLUMNS,
};
_Static_assert((RIGHT_SCRATCH + 2 * BLOCK_ROWS * BLOCK_DEPTH) * ELEMENT_BYTES <= SCRATCH_BYTES,
               "both factors fit");

static const int64_t block_depths[] = {
    [PACKED] = BLOCK_DEPTH, [IN_PLACE] = STREAMS, [AXPY] = AXPY_DEPTH, [DOTS] = DOTS_DEPTH};

static void multiply_packed(product *block, const matrix *left, const matrix *right,
                            element *scratch) {
    if (left->column_stride != 1 && left->rows > THIN) {
        element *copy = scratch + RIGHT_SCRATCH;
        copy_matrix(copy, odd_pitch(left->columns), left);
        block->left = (left_factor){copy, odd_pitch(left->columns), 1};
    }
    block->cold_left = left->column_stride == 1 && left->rows > THIN;
    block->columns = right->columns;
    block->right = pack_panels(scratch, right);
    multiply(block);
}

/* Only the columns after the last whole vector are packed. */
static void multiply_in_place(product *block, const matrix *right, bool as_axpy, element *scratch) {
    block->columns = right->columns / LANES * LANES;
    block->right = (right_factor){right->data, right->row_stride, PANEL_COLUMNS};
    if (as_axpy && block->depth == AXPY_DEPTH)
        multiply_axpy(block);
    else
        multiply(block);
    if (block->columns == right->columns)
        return;
    matrix rest =
        matrix_block(*right, (range){0, right->rows}, (range){block->columns, right->columns});
    block->sums += block->columns;
    block->columns = rest.columns;
    block->right = pack_panels(scratch, &rest);
    multiply(block);
}

static void multiply_thin(const product *block, const matrix *left, const matrix *right,
                          bool left_is_few, element *scratch) {
    matrix columns = transposed(*right);
    if (columns.column_stride != 1) {
        copy_matrix(scratch, odd_pitch(right->rows), &columns);
        columns = (matrix){scratch, right->columns, right->rows, odd_pitch(right->rows), 1};
    }
    dot_products dots = left_is_few
                            ? (dot_products){*left, columns, block->sums, block->sums_step, 1}
                            : (dot_products){columns, *left, block->sums, 1, block->sums_step};
    dots.adds = block->adds;
    dots.rectify = block->rectify;
    multiply_dots(&dots);
}

/* Takes a block that knows its sums, and gives it its factors. */
static void multiply_block(const matrix_stack *stack, product *block, const matrix *left,
                           const matrix *right, element *scratch) {
    block->rows = left->rows;
    block->depth = left->columns;
    block->left = (left_factor){left->data, left->row_stride, left->column_stride};
    if (stack->method == PACKED)
        multiply_packed(block, left, right, scratch);
    else if (stack->method == DOTS)
        multiply_thin(block, left, right, stack->left.rows <= stack->right.columns, scratch);
    else
        multiply_in_place(block, right, stack->method == AXPY, scratch);
}

static const element *matrix_in(const td_tensor *tensor, const matrix *shape, int64_t number) {
    return (const element *)tensor->data + number * shape->rows * shape->columns;
}

static void run_matrices(const void *state, const struct work_item *item) {
    const matrix_stack *stack = state;
    const box *cells = &item->box;
    int64_t step = even_block_size(length_of(item->k), block_depths[stack->method]);
    matrix left = stack->left, right = stack->right;
    product block = {.sums_step = item->strides.rows};
    iterator_position at = iterator_seek(&stack->iterator, cells->images.first);
    for (int64_t index = cells->images.first; index < cells->images.last; index++) {
        left.data = matrix_in(stack->left_tensor, &left, at.offsets[0]);
        right.data = matrix_in(stack->right_tensor, &right, at.offsets[1]);
        iterator_advance(&stack->iterator, &at, 0, 1);
        range terms = {0, item->k.first};
        do {
            terms = next_block(terms, step, item->k);
            bool is_last = terms.last == item->k.last;
            block.sums = item->output + (index - cells->images.first) * item->strides.images;
            block.adds = terms.first > item->k.first;
            block.rectify = false;
            block.ahead.rows = 0;
            if (stack->method == PACKED && !is_last)
                block.ahead = in_memory_order(
                    matrix_block(right, next_block(terms, step, item->k), cells->columns));
            matrix a = matrix_block(left, cells->rows, terms);
            matrix b = matrix_block(right, terms, cells->columns);
            multiply_block(stack, &block, &a, &b, item->scratch);
        } while (terms.last < item->k.last);
    }
}

static double matrices_ns(const void *state, const extents *size, int64_t depth) {
    const matrix_stack *stack = state;
    double rows = (double)size->rows, columns = (double)size->columns, each;
    if (stack->method == DOTS) {
        double vectors = (double)divide_up(depth, LANES);
        each = vectors * (rows + columns) * PACK_VECTOR_NS + rows * columns * (vectors * 0.25 + 3);
        if (stack->right.row_stride != 1)
            each += (double)depth * columns * 0.4;
    } else {
        /* Each row of the right factor starts with a wait for memory. */
        double vectors = (double)divide_up(size->columns, LANES) + (size->columns > 64 ? 4 : 0);
        each = multiply_ns(size->rows, size->columns, depth) +
               (double)depth * vectors * PACK_VECTOR_NS;
    }
    return (double)size->images * (each + 20);
}

/* A stack with one right factor is one tall product, and a column of results is also a row. */
static void simplify(matrix_stack *stack) {
    matrix *left = &stack->left;
    struct iterator *iterator = &stack->iterator;
    if (iterator->rank == 1 && iterator->axes[0].strides[1] == 0 && left->column_stride == 1) {
        left->row_stride = left->columns;
        left->rows *= iterator->axes[0].length;
        *iterator = iterator_start();
    }
    if (stack->right.columns != 1 || left->columns < LANES)
        return;
    matrix_stack before = *stack;
    stack->left_tensor = before.right_tensor;
    stack->right_tensor = before.left_tensor;
    stack->left = transposed(before.right);
    stack->right = transposed(before.left);
    for (int i = 0; i < iterator->rank; i++) {
        iterator->axes[i].strides[0] = before.iterator.axes[i].strides[1];
        iterator->axes[i].strides[1] = before.iterator.axes[i].strides[0];
    }
}

static product_method choose_method(const matrix *left, const matrix *right) {
    bool is_thin = right->row_stride == 1
                       ? smaller(left->rows, right->columns) <= THIN && left->columns >= LANES
                       : right->columns <= LANES / 2 && left->columns >= 8 * (int64_t)LANES;
    if (left->column_stride == 1 && is_thin)
        return DOTS;
    if (right->column_stride != 1 || right->columns < LANES)
        return PACKED;
    if (left->rows <= VERY_THIN && left->columns > STREAMS)
        return AXPY;
    bool is_small = left->columns <= STREAMS && right->columns <= 4 * (int64_t)PANEL_COLUMNS;
    return left->rows <= (is_small ? BLOCK_ROWS : THIN) ? IN_PLACE : PACKED;
}

void plan_matrices(matrix_stack *stack, op_plan *plan) {
    simplify(stack);
    stack->method = choose_method(&stack->left, &stack->right);
    int64_t rows = stack->left.rows, columns = stack->right.columns;
    partition_spec grid = {
        .shape = {{td_tensor_count(&plan->results[0]) / (rows * columns), 1, 1, rows, columns}},
        .max = {.rows = BLOCK_ROWS,
                .columns = stack->method == PACKED ? BLOCK_COLUMNS : IN_PLACE_COLUMNS},
        .align = {.rows = STRIP_ROWS, .columns = PANEL_COLUMNS},
        .k = stack->left.columns,
        .max_k = MOST_BLOCKS * block_depths[stack->method],
        .cost = matrices_ns,
    };
    plan_split_k(&stack->split_k, plan, &grid, (split_k_spec){.run = run_matrices});
}
