/* The layouts that pack_filters makes and conv_nhwc reads. Which one a weight gets depends on its
 * shape and groups alone, so one packed weight serves every image size, stride and dilation. */
#pragma once

#include "kernels/conv/conv_shape.h"
#include "kernels/gemm/pack.h"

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

/* Any other weight is, for each group, a GEMM's B in panels of NR filters. Its rows are in the
 * order [KW][KH][C/groups]. The last panel is only as many vectors wide as it needs to be. */
static inline int64_t panel_width(const conv_shape *shape, int64_t first_filter) {
    return smaller(round_up(shape->out_channels - first_filter, LANES), NR);
}

/* Where the panel that starts with a filter lies, among panels of `k` rows. */
static inline int64_t panel_offset(const conv_shape *shape, int64_t group, int64_t first_filter,
                                   int64_t k) {
    return (group * round_up(shape->out_channels, LANES) + first_filter) * k;
}

static inline int64_t packed_filters_size(const conv_shape *shape) {
    int64_t lanes = is_depthwise(shape) ? round_up(shape->groups * shape->out_channels, LANES)
                                        : shape->groups * round_up(shape->out_channels, LANES);
    return capped_product(lanes, filter_size(shape));
}

/* Some filters of a group's packed weight, from one row on. They start with a panel. */
static inline gemm_b filters_as_b(const conv_shape *shape, const element *group, int64_t first_row,
                                  range filters) {
    return packed_b(group, filter_size(shape), shape->out_channels, first_row, filters.first);
}

/* The same memory with a row for each panel, to be prefetched. It is empty past the last filter. */
static inline matrix filters_as_matrix(const conv_shape *shape, const element *group, range rows,
                                       range filters) {
    filters = overlap_of(filters, (range){0, shape->out_channels});
    if (length_of(filters) == 0)
        return (matrix){0};
    int64_t k = filter_size(shape), width = panel_width(shape, filters.first);
    return (matrix){group + filters.first * k + rows.first * width,
                    divide_up(length_of(filters), NR), length_of(rows) * width, k * NR, 1};
}
