#include "kernels/conv/conv_shape.h"

#include "kernels/op_plan.h"

#include <inttypes.h>

const char *const conv_algorithm_names[] = {"auto", "direct", NULL};

bool split_channels(const char *name, int64_t channels, int64_t groups, int64_t *each,
                    td_error *error) {
    *each = channels / groups;
    return channels % groups == 0 ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "groups: %" PRId64 " does not divide the %" PRId64 " channels of %s", groups,
                   channels, name);
}

bool conv_shape_of_weight(const td_tensor *weight, int64_t groups, window_args args, pair size,
                          conv_shape *shape, td_error *error) {
    if (weight->rank != 4)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "weight: expected the shape [O, C/groups, KH, KW], got %s",
                       td_shape_phrase(weight).string);
    shape->groups = groups;
    shape->in_channels = weight->shape[1];
    args.kernel = plane_size(weight);
    return split_channels("weight", weight->shape[0], groups, &shape->out_channels, error) &&
           window_fit(&args, size, false, &shape->window, error);
}

bool require_gradient(const td_tensor *grad, const td_tensor *like, const conv_shape *shape,
                      td_error *error) {
    td_tensor expected = *like;
    expected.shape[like->rank - 3] = shape->groups * shape->out_channels;
    expected.shape[like->rank - 2] = shape->window.down.count;
    expected.shape[like->rank - 1] = shape->window.across.count;
    return require_shape("grad", grad, &expected, error);
}

bool require_nhwc_filters(const conv_shape *shape, td_error *error) {
    int64_t taps = capped_product(shape->window.down.kernel, shape->window.across.kernel);
    int64_t size = capped_product(shape->in_channels, taps);
    return (shape->out_channels > 0 && size > 0 && size <= MAX_NHWC_FILTER_SIZE) ||
           td_fail(error, TD_INVALID_ARGUMENT, "weight: expected filters of 1 to %d weights each",
                   MAX_NHWC_FILTER_SIZE);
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

conv_shape conv_shape_reversed(const conv_shape *shape) {
    window reversed = {reversed_axis(&shape->window.down), reversed_axis(&shape->window.across)};
    return (conv_shape){shape->images, shape->groups, shape->out_channels, shape->in_channels,
                        reversed};
}
