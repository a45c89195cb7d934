#include "kernels/index/indices.h"

#include "kernels/geometry/axes.h"

#include <inttypes.h>

bool require_integers(const char *name, const td_tensor *given, td_error *error) {
    return given->dtype == TD_INT32 || given->dtype == TD_INT64 ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "%s: expected int32 or int64, got %s; cast converts it", name,
                   td_dtype_name(given->dtype));
}

bool require_element_indices(const td_tensor *indices, const td_tensor *x, int64_t *axis,
                             td_error *error) {
    if (!require_indices(indices, error) || !resolve_axis("axis", x, axis, error))
        return false;
    bool fits = indices->rank == x->rank;
    for (int other = 0; fits && other < x->rank; other++)
        fits = other == *axis || indices->shape[other] <= x->shape[other];
    return fits ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "indices: the shape %s does not fit within that of x, %s, on the other axes",
                   td_shape_phrase(indices).string, td_shape_phrase(x).string);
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
