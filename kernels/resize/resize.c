#include "kernels/operator.h"
#include "kernels/resize/resizing.h"
#include "kernels/separable/separable.h"

struct resize {
    struct separable filter;
    td_tensor x;
    pair size;
    resize_args how;
};

static const arg_spec resize_schema[] = {
    PLANES_ARG(struct resize, x, "the planes to resize"),
    ARG(struct resize, size, ARG_PAIR, "the result's height and width", REQUIRED, .least = 1),
    RESIZE_ARGS(struct resize),
};

static bool plan_resize(void *state, op_plan *plan, td_error *error) {
    struct resize *op = state;
    pair from = plane_size(&op->x);
    if (!resize_check(&op->how, "x", from, error) || !plan_planes(plan, &op->x, op->size, error))
        return false;
    /* The maximum of one element is an exact copy of it. */
    op->filter =
        (struct separable){resize_map(&op->how, from.height, op->size.height),
                           resize_map(&op->how, from.width, op->size.width),
                           op->how.mode < RESIZE_BILINEAR ? FILTER_MAX : FILTER_WEIGHTED, &op->x};
    plan_separable(&op->filter, plan);
    return true;
}

DEFINE_OPERATOR(resize, struct resize, resize_schema, plan_resize,
                "Each plane at another size, as PyTorch's interpolate. uint8 is computed in "
                "floating point, then rounded and clamped.");
