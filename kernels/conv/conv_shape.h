/* The shapes of a convolution layer, which the operator and both of its gradients share. */
#pragma once

#include "kernels/geometry/window.h"

typedef struct {
    int64_t images, groups;
    int64_t in_channels, out_channels; /* channels, in each group */
    window window;
} conv_shape;

/* A row of a schema, for a state with an int64_t called `groups`. */
#define GROUPS_ARG(state)                                                                         \
    ARG(state, groups, ARG_INTEGER, "how many sets the channels fall into, each convolved apart", \
        .fallback = 1, .least = 1)

typedef enum { ALGORITHM_AUTO, ALGORITHM_DIRECT } conv_algorithm;
extern const char *const conv_algorithm_names[];

/* The same, for an int called `algorithm`. */
#define ALGORITHM_ARG(state)                                             \
    ARG(state, algorithm, ARG_CHOICE,                                    \
        "\"direct\" rules out Winograd, which is faster but less exact", \
        .choices = conv_algorithm_names)

/* The third axis from the end. */
static inline int64_t channel_count(const td_tensor *tensor) {
    return tensor->shape[tensor->rank - 3];
}

/* Fails unless the channels of the argument called `name` fall evenly into the groups. */
bool split_channels(const char *name, int64_t channels, int64_t groups, int64_t *each,
                    td_error *error);

/* Takes the channels from a weight, and fits its kernel to planes of `size`. */
bool conv_shape_of_weight(const td_tensor *weight, int64_t groups, window_args args, pair size,
                          conv_shape *shape, td_error *error);

/* Fails unless `grad` has the layer's output channels and planes, behind the axes that `like` has
 * before its channels. */
bool require_gradient(const td_tensor *grad, const td_tensor *like, const conv_shape *shape,
                      td_error *error);

/* The layer from the outputs back to the inputs. Its stride is 1, its sizes are those of the
 * outputs before they are spread out, and its pads may be negative. */
conv_shape conv_shape_reversed(const conv_shape *shape);

static inline int64_t window_tap_count(const window *fitted) {
    return fitted->down.kernel * fitted->across.kernel;
}

static inline int64_t window_pixel_count(const window *fitted) {
    return fitted->down.size * fitted->across.size;
}

static inline int64_t window_position_count(const window *fitted) {
    return fitted->down.count * fitted->across.count;
}

/* An axis whose only positions are `positions`, numbered from 0. */
static inline window_axis axis_part(window_axis axis, range positions) {
    axis.before -= positions.first * axis.stride;
    axis.count = length_of(positions);
    return axis;
}
