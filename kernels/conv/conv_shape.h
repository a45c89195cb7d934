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

/* The ways in which the algorithms repack a weight. */
typedef enum {
    PACKED_TRANSPOSED = 1,
    PACKED_WINOGRAD,
    PACKED_WINOGRAD_FLIPPED,
    PACKED_NHWC_WINOGRAD,
    PACKED_WINOGRAD_1D,
    PACKED_KINDS
} packed_kind;

/* For op_plan.packed. `parameters` stands for whatever else the packing depends on. */
static inline uint64_t packed_key(packed_kind kind, uint64_t parameters) {
    return kind + PACKED_KINDS * parameters;
}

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

/* conv_nhwc does not split a sum between items, so it takes no larger filters than this. */
enum { MAX_NHWC_FILTER_SIZE = 1 << 16 };

/* Fails unless there are filters, of 1 to MAX_NHWC_FILTER_SIZE weights each. */
bool require_nhwc_filters(const conv_shape *shape, td_error *error);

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

/* The weights in one filter. */
static inline int64_t filter_size(const conv_shape *shape) {
    return shape->in_channels * window_tap_count(&shape->window);
}

static inline double conv_flops(const conv_shape *shape) {
    return 2 * (double)shape->images * (double)(shape->groups * shape->out_channels) *
           (double)window_position_count(&shape->window) * (double)filter_size(shape);
}

/* Whether each position reads its own pixel, and no other. */
static inline bool is_identity(const window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->before == 0 && axis->after == 0;
}

static inline window identity_window(pair size) {
    return (window){{size.height, 1, 1, 1, 0, 0, size.height},
                    {size.width, 1, 1, 1, 0, 0, size.width}};
}

/* An axis whose only positions are `positions`, numbered from 0. */
static inline window_axis axis_part(window_axis axis, range positions) {
    axis.before -= positions.first * axis.stride;
    axis.count = length_of(positions);
    return axis;
}

static inline window window_part(const window *fitted, range rows, range columns) {
    return (window){axis_part(fitted->down, rows), axis_part(fitted->across, columns)};
}
