/* Copies a view to another layout. The planner inserts it, and sets plan->strides beforehand to
 * those of the target, which are positive; left at 0, the result is row-major.
 *
 * Once the axes that stay together are merged, a copy is one of three kinds of work. If another
 * axis is innermost in the source than in the target, it transposes blocks of those two. If blocks
 * or rows would be tiny, it gathers elements by a list of offsets. Otherwise it copies rows. */
#include "kernels/geometry/iterator.h"
#include "kernels/movement/blocks.h"
#include "kernels/movement/transpose.h"
#include "kernels/operator.h"
#include "kernels/simd/runs.h"

/* The iterators' operands. */
enum { FROM, TO };

typedef struct {
    td_tensor x;
    struct iterator iterator; /* in the target's order; axis 0 has a stride of 1 there */
    int64_t grain;            /* the elements in an item of rows, or of gathering */
    int row_axis;             /* the one that has a stride of 1 in the source; else 0 */
    int64_t block_rows, block_columns;
    struct iterator blocks; /* has the iterator's axes, with a step for each block */
} copy;

static const arg_spec copy_args[] = {TENSOR_ARG(copy, x, "the values to copy", .strided = true)};

enum {
    TINY_ELEMENTS = 48,
    LISTED_ELEMENTS = 1024,
    BLOCK_SIDE = ELEMENT_BYTES == 1 ? 128 : 64,
    BLOCK_ELEMENTS = BLOCK_SIDE * BLOCK_SIDE,
    ITEM_NS = 1500,
};

static range elements_of(const copy *op, const struct work *work) {
    return (range){work->first * op->grain,
                   smaller(work->last * op->grain, td_tensor_count(&op->x))};
}

static void copy_rows(const void *state, const struct work *work) {
    const copy *op = state;
    const iterator_axis *axes = op->iterator.axes;
    range left = elements_of(op, work);
    iterator_position at = iterator_seek(&op->iterator, left.first);
    while (left.first < left.last) {
        block_target to = {work_output(work, at.offsets[TO]), .row_stride = axes[1].strides[TO]};
        block_source from = {(const element *)work->inputs[0] + at.offsets[FROM],
                             .row_stride = axes[1].strides[FROM],
                             .column_stride = axes[0].strides[FROM]};
        extent size = {.planes = 1};
        iterator_rows(&op->iterator, &at, length_of(left), &size.rows, &size.columns);
        copy_block(to, from, size);
        left.first += size.rows * size.columns;
    }
}

/* For a dense target. */
static void gather_elements(const void *state, const struct work *work) {
    const copy *op = state;
    range left = elements_of(op, work);
    iterator_block block =
        iterator_block_within(&op->iterator, smaller(length_of(left), LISTED_ELEMENTS));
    int64_t *offsets = work->scratch;
    iterator_list_offsets(&op->iterator, FROM, block, offsets);
    int64_t skipped = left.first % block.step_elements;
    iterator_position at = iterator_seek(&op->iterator, left.first - skipped);
    for (; left.first < left.last; skipped = 0) {
        const element *from = (const element *)work->inputs[0] + at.offsets[FROM];
        int64_t count =
            smaller(iterator_pass_block(&op->iterator, &at, block) - skipped, length_of(left));
        gather_run(work_output(work, left.first), from, offsets + skipped, count);
        left.first += count;
    }
}

static int64_t item_start(const void *state, int64_t item) {
    return item * ((const copy *)state)->grain;
}

static void plan_elements(copy *op, op_plan *plan, phase_function *run, double element_ns) {
    op->grain = (int64_t)(ITEM_NS / element_ns) / 64 * 64 + 64;
    plan_phase(plan, run, divide_up(td_tensor_count(&op->x), op->grain),
               (double)smaller(op->grain, td_tensor_count(&op->x)) * element_ns);
    plan->groups.items = 1;
    plan->groups.start = item_start;
}

/* Rows that lie a multiple of this apart crowd into a few sets of the cache. */
static bool is_crowded(int64_t stride) {
    return stride * ELEMENT_BYTES % 512 == 0;
}

/* A transposition comes back to each line of the cache several times, which crowded rows do not
 * outlast. Those go through scratch, so that each is read or written in one go. */
static void transpose_block(element *scratch, transposition block) {
    if (block.columns >= LANES && is_crowded(block.from_stride)) {
        block_target staged = {scratch + BLOCK_ELEMENTS, .row_stride = block.rows};
        copy_block(staged,
                   (block_source){block.from, .row_stride = block.from_stride, .column_stride = 1},
                   (extent){1, block.columns, block.rows});
        block.from = staged.data;
        block.from_stride = staged.row_stride;
    }
    if (block.rows < LANES || !is_crowded(block.to_stride)) {
        transpose(&block);
        return;
    }
    block_target result = {block.to, .row_stride = block.to_stride},
                 staged = {scratch, .row_stride = block.columns};
    block.to = staged.data;
    block.to_stride = staged.row_stride;
    transpose(&block);
    copy_block(result, source_of(staged), (extent){1, block.rows, block.columns});
}

static void transpose_blocks(const void *state, const struct work *work) {
    const copy *op = state;
    const iterator_axis *across = &op->iterator.axes[0], *down = &op->iterator.axes[op->row_axis];
    iterator_position at = iterator_seek(&op->blocks, work->first);
    for (int64_t item = work->first; item < work->last; item++) {
        transpose_block(
            work->scratch,
            (transposition){
                work_output(work, at.offsets[TO]),
                (const element *)work->inputs[0] + at.offsets[FROM], down->strides[TO],
                across->strides[FROM],
                smaller(op->block_rows, down->length - at.index[op->row_axis] * op->block_rows),
                smaller(op->block_columns, across->length - at.index[0] * op->block_columns)});
        iterator_advance(&op->blocks, &at, 0, 1);
    }
}

/* A group is the blocks that share their rows. */
static int64_t group_items(const copy *op) {
    int64_t items = 1;
    for (int axis = 0; axis < op->row_axis; axis++)
        items *= op->blocks.axes[axis].length;
    return items;
}

static int64_t group_start(const void *state, int64_t group) {
    const copy *op = state;
    return iterator_seek(&op->blocks, group * group_items(op)).offsets[TO];
}

static void step_by(iterator_axis *axis, int64_t steps) {
    *axis = (iterator_axis){divide_up(axis->length, steps),
                            {axis->strides[FROM] * steps, axis->strides[TO] * steps}};
}

static void plan_blocks(copy *op, op_plan *plan, int64_t most_rows) {
    int64_t columns = op->iterator.axes[0].length;
    op->block_rows =
        smaller(most_rows, BLOCK_ELEMENTS / smaller(columns, BLOCK_SIDE) / LANES * LANES);
    op->block_columns =
        smaller(columns, larger(BLOCK_ELEMENTS / op->block_rows / LANES * LANES, BLOCK_SIDE));
    op->blocks = op->iterator;
    step_by(&op->blocks.axes[0], op->block_columns);
    step_by(&op->blocks.axes[op->row_axis], op->block_rows);
    plan_phase(plan, transpose_blocks, iterator_count(&op->blocks),
               10 + 0.1 * ELEMENT_BYTES * (double)(op->block_rows * op->block_columns));
    plan->groups.items = group_items(op);
    plan->groups.start = group_start;
}

static void plan_work(copy *op, op_plan *plan, bool is_dense) {
    const iterator_axis *axes = op->iterator.axes;
    for (int axis = op->iterator.rank - 1; axis >= 0; axis--) {
        if (axes[axis].strides[FROM] == 1)
            op->row_axis = axis;
    }
    const iterator_axis *down = &axes[op->row_axis];
    int64_t most_rows = plan->streamed
                            ? smaller(down->length, GROUP_BYTES / ELEMENT_BYTES / down->strides[TO])
                            : down->length;
    bool is_run = axes[0].strides[FROM] == 0 || axes[0].strides[FROM] == 1;
    if (is_dense && op->iterator.rank > 1 &&
        axes[0].length * axes[larger(op->row_axis, 1)].length < TINY_ELEMENTS)
        plan_elements(op, plan, gather_elements, 0.5);
    else if (op->row_axis > 0 && most_rows > 0 && !is_run)
        plan_blocks(op, plan, most_rows);
    else
        plan_elements(op, plan, copy_rows,
                      (is_run ? 0.05 * ELEMENT_BYTES : 0.6) + 2 / (double)axes[0].length);
}

static bool plan_strided_copy(void *state, op_plan *plan, td_error *error) {
    (void)error;
    copy *op = state;
    plan_same_shape(plan, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return true;
    view target = view_row_major(&op->x);
    if (plan->strides[0] != 0)
        memcpy(target.strides, plan->strides, sizeof target.strides);
    int order[TD_MAX_RANK];
    view_axis_order(&target, order);

    /* Rows are one column wide if no stride of the target is 1. */
    op->iterator = iterator_start();
    op->iterator.operands = TO + 1;
    op->iterator.axes[op->iterator.rank++] = (iterator_axis){1, {1, 1}};
    for (int i = op->x.rank - 1; i >= 0; i--) {
        int axis = order[i];
        iterator_axis next = {op->x.shape[axis],
                              {plan->inputs[0].strides[axis], target.strides[axis]}};
        if (next.length > 1 && next.strides[TO] == 1)
            op->iterator.axes[0] = next;
        else
            iterator_extend(&op->iterator, next);
    }
    plan_work(op, plan, view_is_dense(&target));
    return true;
}

DEFINE_OPERATOR(copy, copy, copy_args, plan_strided_copy, "The elements of x, in new memory.");
