/* The result starts as a copy of x. An update only reaches its own line along the axis, so the
 * items are blocks of lines. Each round takes the next updates of every line, which keeps their
 * order. */
#include "kernels/geometry/iterator.h"
#include "kernels/index/indices.h"
#include "kernels/operator.h"
#include "kernels/reduce/vectors.h"

enum { NONE, SUM, PROD, AMAX, AMIN };

static const char *const reductions[] = {"none", "sum", "prod", "amax", "amin", NULL};

/* The inputs, which are the iterator's operands too. The result has the strides of x. */
enum { X, INDICES, UPDATES, OPERANDS };

enum { ITEM_BYTES = 64 << 10, ITEM_UPDATES = 16384, LEAST_LINES = 64 };

struct scatter {
    td_tensor x, indices, updates;
    int64_t axis;
    int reduce;
    struct iterator lines;
    iterator_axis along; /* its stride in x is 0, since the indices move there */
    int64_t axis_stride, item_lines, round_steps;
};

static const arg_spec scatter_args[] = {
    TENSOR_ARG(struct scatter, x, "the values to start from", .least_rank = 1),
    INDICES_ARG(struct scatter, "int32 or int64, with the rank of x", .strided = true),
    TENSOR_ARG(struct scatter, updates, "a value for each index", .strided = true),
    ARG(struct scatter, axis, ARG_INTEGER, "the axis that the indices address",
        .least = ANY_INTEGER),
    ARG(struct scatter, reduce, ARG_CHOICE, "how an update joins what is there",
        .choices = reductions),
};

static void copy_input(const void *state, const struct work *work) {
    const struct scatter *op = state;
    size_t first = (size_t)work->first * ITEM_BYTES;
    int64_t last = smaller(work->last * ITEM_BYTES, (int64_t)td_tensor_bytes(&op->x));
    memcpy((char *)work->output + first, (const char *)work->inputs[X] + first,
           (size_t)last - first);
}

ALWAYS_INLINE vec combine(int reduce, vec old, vec update) {
    return reduce == NONE   ? update
           : reduce == SUM  ? vec_canonical(vec_plus(old, update))
           : reduce == PROD ? vec_canonical(vec_times(old, update))
           : reduce == AMAX
               ? vec_canonical(vec_select(mask_unordered(old, old), old, vec_max(old, update)))
               : vec_canonical(vec_select(mask_unordered(old, old), old, vec_min(old, update)));
}

/* Applies a run of updates. Where they share their index, they are whole vectors. */
static bool apply_run(const struct scatter *op, const struct work *work, const int64_t *offsets,
                      const iterator_axis *run, int64_t count) {
    const int64_t x_stride = run->strides[X], index_stride = run->strides[INDICES];
    const int64_t update_stride = run->strides[UPDATES], length = op->x.shape[op->axis];
    const int64_t lanes = x_stride == 1 && index_stride == 0 && update_stride == 1 ? LANES : 1;
    const element *updates = (const element *)work->inputs[UPDATES] + offsets[UPDATES];
    for (int64_t i = 0; i < count; i += lanes) {
        int64_t index = read_index(work->inputs[INDICES], op->indices.dtype,
                                   offsets[INDICES] + i * index_stride, length, work->error);
        if (index < 0)
            return false;
        element *y = (element *)work->output + offsets[X] + i * x_stride + index * op->axis_stride;
        if (lanes == 1)
            *y = combine(op->reduce, (vec){*y}, (vec){updates[i * update_stride]})[0];
        else
            vec_store_up_to(y,
                            combine(op->reduce, vec_load_up_to(y, count - i),
                                    vec_load_up_to(updates + i, count - i)),
                            count - i);
    }
    return true;
}

/* Runs go along the lines if those are rows of x, and otherwise across them. */
static void apply_updates(const void *state, const struct work *work) {
    const struct scatter *op = state;
    const range steps = block_of(work->round, op->round_steps, op->along.length);
    const iterator_axis *across = &op->lines.axes[0];
    const bool goes_along = op->axis_stride == 1;
    const iterator_axis *run = goes_along ? &op->along : across;
    const iterator_axis *outer = goes_along ? across : &op->along;
    int64_t line = work->first * op->item_lines;
    int64_t end = smaller(work->last * op->item_lines, iterator_count(&op->lines));
    for (iterator_position at = iterator_seek(&op->lines, line); line < end;) {
        int64_t lines = smaller(across->length - at.index[0], end - line);
        for (int64_t i = 0; i < (goes_along ? lines : length_of(steps)); i++) {
            int64_t offsets[OPERANDS];
            for (int j = 0; j < OPERANDS; j++)
                offsets[j] =
                    at.offsets[j] + steps.first * op->along.strides[j] + i * outer->strides[j];
            if (!apply_run(op, work, offsets, run, goes_along ? length_of(steps) : lines))
                return;
        }
        iterator_advance(&op->lines, &at, 0, lines);
        line += lines;
    }
}

static bool plan_scatter(void *state, op_plan *plan, td_error *error) {
    struct scatter *op = state;
    if (!require_element_indices(&op->indices, &op->x, &op->axis, error) ||
        !require_shape("updates", &op->updates, &op->indices, error))
        return false;
    plan_same_shape(plan, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return true;
    plan_phase(plan, copy_input, divide_up((int64_t)td_tensor_bytes(&op->x), ITEM_BYTES),
               0.05 * (double)smaller((int64_t)td_tensor_bytes(&op->x), ITEM_BYTES));
    if (td_tensor_count(&op->indices) == 0)
        return true;
    op->lines = iterator_start();
    for (int axis = op->x.rank - 1; axis >= 0; axis--) {
        iterator_axis next = {op->indices.shape[axis]};
        for (int i = 0; i < OPERANDS; i++)
            next.strides[i] = plan->inputs[i].strides[axis];
        if (axis == op->axis)
            op->along = next;
        else
            iterator_extend(&op->lines, next);
    }
    op->axis_stride = op->along.strides[X];
    op->along.strides[X] = 0;
    int64_t lines = iterator_count(&op->lines), least = op->axis_stride == 1 ? 1 : LEAST_LINES;
    op->item_lines = smaller(round_up(divide_up(ITEM_UPDATES / 4, op->along.length), least), lines);
    op->round_steps =
        smaller(divide_up(4 * (int64_t)ITEM_UPDATES, op->item_lines), op->along.length);
    return plan_rounds(plan,
                       (op_phase){apply_updates, divide_up(lines, op->item_lines),
                                  (double)(op->item_lines * op->round_steps) * LOOKUP_NS / 2,
                                  divide_up(op->along.length, op->round_steps)},
                       error);
}

DEFINE_OPERATOR(scatter, struct scatter, scatter_args, plan_scatter,
                "x with each update at its own place, but with its index along one axis, as "
                "torch.scatter. Updates for one element are applied in order.");
