#include "kernels/operator.h"

#include <stdlib.h>

typedef struct {
    td_tensor x;
    integers shape;
} reshape;

static const arg_spec reshape_args[] = {
    TENSOR_ARG(reshape, x, "the values, which keep their order", .strided = true),
    ARG(reshape, shape, ARG_LIST, "the result's axes; one may be -1, for whatever is left",
        REQUIRED, .is_length = true, .least = -1),
};

/* From the innermost axis outwards, each axis of the result must be cut from a run of the source's
 * axes that acts as one. False if one is not, and the source has to be copied. */
static bool find_strides(const view *source, const td_tensor *result, int64_t *strides) {
    if (td_tensor_count(result) == 0)
        return false;
    int next = source->tensor.rank - 1;
    int64_t left = 1, stride = 1; /* what remains of the run */
    for (int axis = result->rank - 1; axis >= 0; axis--) {
        for (; left % result->shape[axis] != 0; next--) {
            int64_t length = source->tensor.shape[next];
            if (length > 1 && left == 1)
                stride = source->strides[next];
            else if (length > 1 && source->strides[next] != stride * left)
                return false;
            left *= length;
        }
        strides[axis] = stride;
        stride *= result->shape[axis];
        left /= result->shape[axis];
    }
    return true;
}

static bool starts_an_axis(const td_tensor *tensor, int64_t elements_before) {
    for (int axis = 0; axis <= tensor->rank; axis++) {
        if (td_axes_count(tensor, 0, axis) == elements_before)
            return true;
    }
    return false;
}

/* A dense layout in which the axes that the reshape merges are neighbours. Each such group keeps
 * its place in the source's order, so a shuffle of NHWC channels stays NHWC. */
static view mergeable_layout(const view *source, const td_tensor *result) {
    const td_tensor *x = &source->tensor;
    view order = *source;
    for (int first = 0, last; first < x->rank; first = last) {
        int64_t least = TD_MAX_COUNT;
        for (last = first; last == first || !starts_an_axis(result, td_axes_count(x, 0, last));
             last++) {
            if (x->shape[last] > 1)
                least = smaller(least, larger(llabs(source->strides[last]), 1));
        }
        /* These only sort the axes: by group, and within one in row-major order. */
        for (int axis = first; axis < last; axis++)
            order.strides[axis] = least * TD_MAX_RANK + (TD_MAX_RANK - 1 - axis);
    }
    return view_dense_like(x, &order);
}

static bool plan_reshape(void *state, op_plan *plan, td_error *error) {
    reshape *op = state;
    int64_t count = td_tensor_count(&op->x), known = 1, *unknown = NULL;
    for (int i = 0; i < op->shape.count; i++) {
        if (op->shape.items[i] >= 0)
            known = capped_product(known, op->shape.items[i]);
        else if (unknown)
            return td_fail(error, TD_INVALID_ARGUMENT, "shape: only one axis may be -1");
        else
            unknown = &op->shape.items[i];
    }
    if (unknown && known == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "shape: -1 is ambiguous beside an empty axis");
    if (unknown ? count % known != 0 : count != known)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "shape: it does not fit the %" PRId64 " elements of x, which is %s", count,
                       td_shape_phrase(&op->x).string);
    if (unknown)
        *unknown = count / known;
    if (!plan_shape(plan, &op->x, 0, op->shape, error))
        return false;
    if (!find_strides(&plan->inputs[0], &plan->results[0], plan->strides)) {
        plan->inputs[0] = plan->row_major || count == 0
                              ? view_row_major(&op->x)
                              : mergeable_layout(&plan->inputs[0], &plan->results[0]);
        find_strides(&plan->inputs[0], &plan->results[0], plan->strides);
    }
    plan->is_view = true;
    return true;
}

DEFINE_OPERATOR(reshape, reshape, reshape_args, plan_reshape,
                "The elements of x in another shape.");
