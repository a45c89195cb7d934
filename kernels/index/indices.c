#include "kernels/index/indices.h"

#include <inttypes.h>

bool require_indices(const td_tensor *indices, td_error *error) {
    return indices->dtype == TD_INT32 || indices->dtype == TD_INT64 ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "indices: expected int32 or int64, got %s; cast converts it",
                   td_dtype_name(indices->dtype));
}

void refuse_index(int64_t index, int64_t length, td_error *error) {
    td_error_set(error, TD_INVALID_ARGUMENT,
                 "indices: %" PRId64 " is out of range for an axis of length %" PRId64, index,
                 length);
}

indexed_axes indexed_axes_of(const td_tensor *x, int first, int depth, td_dtype dtype) {
    indexed_axes axes = {dtype, depth, .count = td_axes_count(x, first, first + depth),
                         .slice_elements = td_axes_count(x, first + depth, x->rank)};
    for (int i = 0; i < depth; i++)
        axes.lengths[i] = x->shape[first + i];
    return axes;
}

bool plan_tuples(const td_tensor *x, int first, const td_tensor *indices, indexed_axes *axes,
                 td_error *error) {
    if (!require_indices(indices, error))
        return false;
    int64_t depth = indices->shape[indices->rank - 1];
    if (depth > x->rank - first)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "indices: the last axis holds %" PRId64
                       " indices, but x has only %d axes for them",
                       depth, x->rank - first);
    *axes = indexed_axes_of(x, first, (int)depth, indices->dtype);
    return true;
}

bool plan_shape_with_slices(op_plan *plan, const td_tensor *like, int leading, const td_tensor *x,
                            int first, td_error *error) {
    integers slice = {x->rank - first};
    for (int i = 0; i < slice.count; i++)
        slice.items[i] = x->shape[first + i];
    return plan_shape(plan, like, leading, slice, error);
}
