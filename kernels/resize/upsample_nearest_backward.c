#include "kernels/operator.h"
#include "kernels/pad/fold.h"

typedef struct {
    fold sums;
    pair scale;
} upsample_backward;

static const arg_spec upsample_backward_args[] = {
    ARG_IN(upsample_backward, sums, grad, ARG_TENSOR, "the gradient of the enlarged planes",
           REQUIRED, .least_rank = 2),
    ARG(upsample_backward, scale, ARG_PAIR, "repeats along height and width", .fallback = 2,
        .least = 1),
};

static fold_axis repeated(int64_t size, int64_t scale) {
    return (fold_axis){1, {{.cells = {0, size}, .step = scale, .copies = {scale, 1}}}};
}

static bool plan_upsample_backward(void *state, op_plan *plan, td_error *error) {
    upsample_backward *op = state;
    pair large = plane_size(&op->sums.grad), scale = op->scale;
    if (large.height % scale.height != 0 || large.width % scale.width != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "grad: the planes of %s are not a multiple of the scale [%" PRId64
                       ", %" PRId64 "]",
                       td_shape_phrase(&op->sums.grad).string, scale.height, scale.width);
    pair size = {large.height / scale.height, large.width / scale.width};
    op->sums.down = repeated(size.height, scale.height);
    op->sums.across = repeated(size.width, scale.width);
    return plan_fold(&op->sums, size, plan, error);
}

DEFINE_OPERATOR(upsample_nearest_backward, upsample_backward, upsample_backward_args,
                plan_upsample_backward, "The gradient of upsample_nearest: every block summed.");
