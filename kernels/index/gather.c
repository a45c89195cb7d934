/* gather and gather_nd. Both see x as [batches, slices, slice] and copy whole slices. In gather all
 * batches use the same indices, and in gather_nd each has its own. */
#include "kernels/geometry/axes.h"
#include "kernels/index/indices.h"
#include "kernels/operator.h"

typedef struct {
    td_tensor x, indices;
    int64_t axis, batch_dims;
    indexed_axes axes;
    int64_t tuples;       /* for each batch */
    int64_t tuple_stride; /* from one batch's tuples to the next one's */
} gather;

/* Writes some of one batch's elements. */
static bool gather_batch(const gather *op, const struct tile *tile, char *to, int64_t number,
                         range elements) {
    const indexed_axes axes = op->axes;
    const int64_t bytes = BYTES_OF(op), slice = axes.slice_elements;
    const char *batch = (const char *)tile->inputs[0] + number * axes.count * slice * bytes;
    const void *indices = tile->inputs[1];
    int64_t tuple = number * op->tuple_stride + elements.first / slice, left = length_of(elements);
    /* The usual case of single elements along one axis gets a loop of its own. */
    for (; slice == 1 && axes.depth == 1 && left > 0; left--, to += bytes) {
        int64_t index = read_index(indices, axes.dtype, tuple++, axes.count, tile->error);
        if (index < 0)
            return false;
        copy_bytes(to, batch + index * bytes, bytes);
    }
    for (int64_t skipped = elements.first % slice; left > 0; tuple++, skipped = 0) {
        int64_t picked = read_tuple(&axes, indices, tuple, tile->error);
        if (picked < 0)
            return false;
        int64_t count = smaller(slice - skipped, left);
        copy_bytes(to, batch + (picked * slice + skipped) * bytes, count * bytes);
        to += count * bytes;
        left -= count;
    }
    return true;
}

/* A plane is a batch. */
static void gather_tile(const void *state, const struct tile *tile) {
    int64_t count = tile->count / tile->planes, bytes = (int64_t)tile->bytes / tile->planes;
    for (int64_t i = 0; i < tile->planes; i++) {
        if (!gather_batch(state, tile, (char *)tile->output + i * bytes, tile->plane + i,
                          (range){tile->within, tile->within + count}))
            return;
    }
}

static void plan_gathering(const gather *op, op_plan *plan) {
    int64_t slice = op->axes.slice_elements;
    double lookup_ns = (double)(LOOKUP_NS + op->axes.depth) / (double)larger(slice, 1);
    plan_tiles(plan, (tiling){gather_tile, 0.05 * (double)BYTES_OF(op) + lookup_ns,
                              .rows = op->tuples, .columns = slice});
}

static const arg_spec gather_args[] = {
    TENSOR_ARG(gather, x, "the values to pick from", .least_rank = 1),
    INDICES_ARG(gather, "int32 or int64; a negative one counts from the end"),
    ARG(gather, axis, ARG_INTEGER, "the axis that the indices replace", .least = ANY_INTEGER),
};

static bool plan_gather(void *state, op_plan *plan, td_error *error) {
    gather *op = state;
    if (!require_indices(&op->indices, error) || !resolve_axis("axis", &op->x, &op->axis, error))
        return false;
    int axis = (int)op->axis;
    integers index_shape = {op->indices.rank};
    memcpy(index_shape.items, op->indices.shape, sizeof index_shape.items);
    if (!plan_shape(plan, &op->x, axis, index_shape, error))
        return false;
    td_tensor leading = plan->results[0];
    if (!plan_shape_with_slices(plan, &leading, leading.rank, &op->x, axis + 1, error))
        return false;
    op->axes = indexed_axes_of(&op->x, axis, 1, op->indices.dtype);
    op->tuples = td_tensor_count(&op->indices);
    plan_gathering(op, plan);
    return true;
}

DEFINE_OPERATOR(gather, gather, gather_args, plan_gather,
                "The slices of x that the indices pick along an axis, as numpy.take.");

static const arg_spec gather_nd_args[] = {
    TENSOR_ARG(gather, x, "the values to pick from"),
    INDICES_ARG(gather, "int32 or int64; the last axis holds an index for each of some axes of x",
                .least_rank = 1),
    ARG(gather, batch_dims, ARG_INTEGER, "how many leading axes x and the indices share"),
};

static bool plan_gather_nd(void *state, op_plan *plan, td_error *error) {
    gather *op = state;
    const td_tensor *x = &op->x, *indices = &op->indices;
    if (op->batch_dims >= indices->rank || op->batch_dims > x->rank ||
        memcmp(x->shape, indices->shape, (size_t)op->batch_dims * sizeof *x->shape) != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "batch_dims: x, %s, and the tuples of indices, %s, do not share %" PRId64
                       " leading axes",
                       td_shape_phrase(x).string, td_shape_phrase(indices).string, op->batch_dims);
    int shared = (int)op->batch_dims;
    if (!plan_tuples(x, shared, indices, &op->axes, error) ||
        !plan_shape_with_slices(plan, indices, indices->rank - 1, x, shared + op->axes.depth,
                                error))
        return false;
    op->tuples = op->tuple_stride = td_axes_count(indices, shared, indices->rank - 1);
    plan_gathering(op, plan);
    return true;
}

DEFINE_OPERATOR(gather_nd, gather, gather_nd_args, plan_gather_nd,
                "The slices of x that tuples of indices pick, as ONNX's GatherND.");
