/* The layouts that pack_filters makes and conv_nhwc reads. Which one a weight gets depends on its
 * shape and groups alone, so one packed weight serves every image size, stride and dilation. */
#pragma once

#include "kernels/conv/conv_shape.h"
#include "kernels/gemm/weights.h"

/* Whether groups are so narrow that one vector of output channels spans several of them, and all
 * the input channels that it needs lie within one vector too. */
static inline bool is_depthwise(const conv_shape *shape) {
    int64_t inputs = shape->in_channels, outputs = shape->out_channels;
    return shape->groups > 1 && outputs < LANES &&
           (inputs == 1 || (inputs <= outputs && LANES % outputs == 0));
}

/* The depthwise layout is [vector][KH][KW][C/groups][LANES]. Where the channels do not fill their
 * last vector, it overlaps the one before it. This gives a vector's first output channel. */
static inline int64_t depthwise_channel(int64_t vector, int64_t channels) {
    return larger(smaller(vector * LANES, channels - LANES), 0);
}

/* Any other weight has this layout in each group. With floats, a panel's rows are in the order
 * [KW][KH][C/groups]. */
static inline struct weights filters_layout(const conv_shape *shape, struct packing_args packing) {
    return weights_layout(packing, window_tap_count(&shape->window), shape->in_channels,
                          shape->out_channels);
}

/* The last panel is only as many vectors wide as it needs to be. */
static inline int64_t panel_width(const conv_shape *shape, int64_t first_filter) {
    return smaller(round_up(shape->out_channels - first_filter, LANES), NR);
}

/* Where the panel that starts with a filter lies, among panels of `k` rows. */
static inline int64_t panel_offset(const conv_shape *shape, int64_t group, int64_t first_filter,
                                   int64_t k) {
    return (group * round_up(shape->out_channels, LANES) + first_filter) * k;
}

static inline int64_t packed_filters_size(const conv_shape *shape, const struct weights *layout) {
    if (!is_depthwise(shape))
        return capped_product(shape->groups, weights_elements(layout));
    return capped_product(round_up(shape->groups * shape->out_channels, LANES), filter_size(shape));
}

/* Fails unless filters of this shape can be packed in this way. */
static inline bool require_packable(const conv_shape *shape, struct packing_args packing,
                                    td_error *error) {
    return require_nhwc_filters(shape, error) && check_packing(packing, error) &&
           (packing.operands == OPERANDS_float32 || !is_depthwise(shape) ||
            td_fail(error, TD_INVALID_ARGUMENT, "operands: narrow groups take only float32"));
}
