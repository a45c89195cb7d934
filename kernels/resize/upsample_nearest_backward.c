#include "kernels/operator.h"
#include "kernels/pad/copy_gradient.h"

struct upsample_backward {
    struct copy_gradient sums;
    pair scale;
};

static const arg_spec upsample_backward_args[] = {
    ARG_IN(struct upsample_backward, sums, grad, ARG_TENSOR, "the gradient of the enlarged planes",
           REQUIRED, .least_rank = 2),
    ARG(struct upsample_backward, scale, ARG_PAIR, "repeats along height and width", .fallback = 2,
        .least = 1),
};

static struct copied_axis repeated(int64_t size, int64_t scale) {
    return (struct copied_axis){1, {{.indices = {0, size}, .stride = scale, .copies = {scale, 1}}}};
}

static bool plan_upsample_backward(void *state, op_plan *plan, td_error *error) {
    struct upsample_backward *op = state;
    pair large = plane_size(&op->sums.grad), scale = op->scale;
    if (large.height % scale.height != 0 || large.width % scale.width != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "grad: the planes of %s are not a multiple of the scale [%" PRId64
                       ", %" PRId64 "]",
                       td_shape_phrase(&op->sums.grad).string, scale.height, scale.width);
    pair size = {large.height / scale.height, large.width / scale.width};
    op->sums.down = repeated(size.height, scale.height);
    op->sums.across = repeated(size.width, scale.width);
    return plan_copy_gradient(FIRST_MEMBER(op, sums), size, plan, error);
}

DEFINE_OPERATOR(upsample_nearest_backward, struct upsample_backward, upsample_backward_args,
                plan_upsample_backward, "The gradient of upsample_nearest: every block summed.");
