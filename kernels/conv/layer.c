#include "kernels/conv/layer.h"

#include "kernels/op_plan.h"

#include <inttypes.h>

bool split_channels(const char *name, int64_t channels, int64_t groups, int64_t *each,
                    td_error *error) {
    *each = channels / groups;
    return channels % groups == 0 ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "groups: %" PRId64 " does not divide the %" PRId64 " channels of %s", groups,
                   channels, name);
}

bool layer_of_weight(const td_tensor *weight, int64_t groups, window_args args, pair size,
                     layer *shape, td_error *error) {
    if (weight->rank != 4)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "weight: expected the shape [O, C/groups, KH, KW], got %s",
                       td_shape_phrase(weight).string);
    shape->groups = groups;
    shape->inputs = weight->shape[1];
    args.kernel = plane_size(weight);
    return split_channels("weight", weight->shape[0], groups, &shape->outputs, error) &&
           window_fit(&args, size, false, &shape->window, error);
}

bool require_gradient(const td_tensor *grad, const td_tensor *like, const layer *shape,
                      td_error *error) {
    td_tensor expected = *like;
    expected.shape[like->rank - 3] = shape->groups * shape->outputs;
    expected.shape[like->rank - 2] = shape->window.down.count;
    expected.shape[like->rank - 1] = shape->window.across.count;
    return require_shape("grad", grad, &expected, error);
}

static window_axis reversed_axis(const window_axis *axis) {
    int64_t last_tap = (axis->kernel - 1) * axis->dilation;
    return (window_axis){.size = axis->count,
                         .kernel = axis->kernel,
                         .stride = 1,
                         .dilation = axis->dilation,
                         .before = last_tap - axis->before,
                         .count = axis->size};
}

layer reversed_layer(const layer *shape) {
    window reversed = {reversed_axis(&shape->window.down), reversed_axis(&shape->window.across)};
    return (layer){shape->images, shape->groups, shape->outputs, shape->inputs, reversed};
}
