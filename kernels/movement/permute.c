/* Once the axes that stay together are merged, a permutation is one of three kinds of work. If the
 * last axis stays last, it copies runs. If not, it transposes blocks of the two axes that are last
 * in x and in the result. And if those would be tiny, it gathers cells by a list of offsets. */
#include "kernels/geometry/axes.h"
#include "kernels/geometry/iterator.h"
#include "kernels/movement/blocks.h"
#include "kernels/movement/transpose.h"
#include "kernels/operator.h"
#include "kernels/simd/runs.h"

/* Operands of the walks. */
enum { FROM, TO };

typedef struct {
    td_tensor x;
    integers axes;
    struct iterator iterator; /* over the result */
    int row_axis;             /* the one of the path that is last in x */
    int64_t block_rows, block_columns;
    struct iterator blocks; /* has the path's axes, with a step for each block */
} permute;

static const arg_spec permute_args[] = {
    TENSOR_ARG(permute, x, "the values to rearrange"),
    ARG(permute, axes, ARG_LIST, "for each axis of the result, the axis of x that it is", REQUIRED,
        .least = ANY_INTEGER),
};

enum {
    TINY_CELLS = 48,
    LISTED_CELLS = 1024,
    BLOCK_SIDE = ELEMENT_BYTES == 1 ? 128 : 64,
    BLOCK_CELLS = BLOCK_SIDE * BLOCK_SIDE,
};

/* Runs whose cells lie apart in x come here too, from a streamed result with no room for blocks. */
static void copy_runs(const void *state, const struct tile *tile) {
    const permute *op = state;
    const iterator_axis *axes = op->iterator.axes;
    iterator_position at = iterator_seek(&op->iterator, tile->start);
    for (int64_t done = 0; done < tile->count;) {
        block_target to = {(element *)tile->output + done, .row_stride = axes[0].length};
        block_source from = {(const element *)op->x.data + at.offsets[FROM],
                             .row_stride = axes[1].strides[FROM],
                             .column_stride = axes[0].strides[FROM]};
        extent size = {.planes = 1};
        iterator_rows(&op->iterator, &at, tile->count - done, &size.rows, &size.columns);
        copy_block(to, from, size);
        done += size.rows * size.columns;
    }
}

static void gather_cells(const void *state, const struct tile *tile) {
    const permute *op = state;
    iterator_block block = iterator_block_within(&op->iterator, smaller(tile->count, LISTED_CELLS));
    int64_t *offsets = tile->scratch;
    iterator_list_offsets(&op->iterator, FROM, block, offsets);
    int64_t skipped = tile->start % block.step_elements;
    iterator_position at = iterator_seek(&op->iterator, tile->start - skipped);
    for (int64_t done = 0; done < tile->count; skipped = 0) {
        const element *from = (const element *)op->x.data + at.offsets[FROM];
        int64_t count =
            smaller(iterator_pass_block(&op->iterator, &at, block) - skipped, tile->count - done);
        gather_run((element *)tile->output + done, from, offsets + skipped, count);
        done += count;
    }
}

/* Rows that lie a multiple of this apart crowd into a few sets of the cache. */
static bool is_crowded(int64_t stride) {
    return stride * ELEMENT_BYTES % 512 == 0;
}

/* A transposition comes back to each line of the cache several times, which crowded rows do not
 * outlast. Those go through scratch, so that each is read or written in one go. */
static void transpose_block(element *scratch, transposition block) {
    if (block.columns >= LANES && is_crowded(block.from_stride)) {
        block_target staged = {scratch + BLOCK_CELLS, .row_stride = block.rows};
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
    const permute *op = state;
    const iterator_axis *across = &op->iterator.axes[0], *down = &op->iterator.axes[op->row_axis];
    iterator_position at = iterator_seek(&op->blocks, work->first);
    for (int64_t item = work->first; item < work->last; item++) {
        transpose_block(
            work->scratch,
            (transposition){
                work_output(work, at.offsets[TO]), (const element *)op->x.data + at.offsets[FROM],
                down->strides[TO], across->strides[FROM],
                smaller(op->block_rows, down->length - at.index[op->row_axis] * op->block_rows),
                smaller(op->block_columns, across->length - at.index[0] * op->block_columns)});
        iterator_advance(&op->blocks, &at, 0, 1);
    }
}

/* A group is the blocks that share their rows. */
static int64_t group_items(const permute *op) {
    int64_t items = 1;
    for (int axis = 0; axis < op->row_axis; axis++)
        items *= op->blocks.axes[axis].length;
    return items;
}

static int64_t group_start(const void *state, int64_t group) {
    const permute *op = state;
    return iterator_seek(&op->blocks, group * group_items(op)).offsets[TO];
}

static void step_by(iterator_axis *axis, int64_t steps) {
    *axis = (iterator_axis){divide_up(axis->length, steps),
                            {axis->strides[FROM] * steps, axis->strides[TO] * steps}};
}

static void plan_blocks(permute *op, op_plan *plan, int64_t most_rows) {
    int64_t columns = op->iterator.axes[0].length;
    op->block_rows = smaller(most_rows, BLOCK_CELLS / smaller(columns, BLOCK_SIDE) / LANES * LANES);
    op->block_columns =
        smaller(columns, larger(BLOCK_CELLS / op->block_rows / LANES * LANES, BLOCK_SIDE));
    op->blocks = op->iterator;
    step_by(&op->blocks.axes[0], op->block_columns);
    step_by(&op->blocks.axes[op->row_axis], op->block_rows);
    plan_phase(plan, transpose_blocks, iterator_count(&op->blocks),
               10 + 0.1 * ELEMENT_BYTES * (double)(op->block_rows * op->block_columns));
    plan->groups.items = group_items(op);
    plan->groups.start = group_start;
}

static void plan_work(permute *op, op_plan *plan) {
    const iterator_axis *axes = op->iterator.axes;
    while (axes[op->row_axis].strides[FROM] != 1)
        op->row_axis++;
    const iterator_axis *down = &axes[op->row_axis];
    int64_t most_rows = plan->streamed
                            ? smaller(down->length, GROUP_BYTES / ELEMENT_BYTES / down->strides[TO])
                            : down->length;
    if (axes[0].length * axes[larger(op->row_axis, 1)].length < TINY_CELLS)
        plan_tiles(plan, (tiling){gather_cells, .element_ns = 0.5});
    else if (op->row_axis == 0)
        plan_tiles(plan, (tiling){copy_runs,
                                  .element_ns = 0.05 * ELEMENT_BYTES + 2 / (double)axes[0].length});
    else if (most_rows == 0)
        plan_tiles(plan, (tiling){copy_runs, .element_ns = 1});
    else
        plan_blocks(op, plan, most_rows);
}

static bool check_axes(permute *op, td_error *error) {
    if (op->axes.count != op->x.rank)
        return td_fail(error, TD_INVALID_ARGUMENT, "axes: expected %d for the shape %s, got %d",
                       op->x.rank, td_shape_phrase(&op->x).string, op->axes.count);
    bool seen[TD_MAX_RANK] = {false};
    for (int i = 0; i < op->axes.count; i++) {
        int64_t *axis = &op->axes.items[i];
        if (!resolve_axis("axes", &op->x, axis, error))
            return false;
        if (seen[*axis])
            return td_fail(error, TD_INVALID_ARGUMENT, "axes: axis %" PRId64 " comes twice", *axis);
        seen[*axis] = true;
    }
    return true;
}

static bool plan_permute(void *state, op_plan *plan, td_error *error) {
    permute *op = state;
    if (!check_axes(op, error))
        return false;
    plan->results[0].rank = op->x.rank;
    op->iterator = iterator_start();
    int64_t cells = 1;
    for (int i = op->x.rank - 1; i >= 0; i--) {
        axis_view along = view_along(&op->x, op->axes.items[i]);
        plan->results[0].shape[i] = along.length;
        iterator_extend(&op->iterator, (iterator_axis){along.length, {along.inner, cells}});
        cells *= along.length;
    }
    if (op->iterator.rank <= 1 || cells == 0)
        plan_copy(plan, &op->x);
    else
        plan_work(op, plan);
    return true;
}

DEFINE_OPERATOR(permute, permute, permute_args, plan_permute,
                "x with its axes in another order, as numpy.transpose.");
