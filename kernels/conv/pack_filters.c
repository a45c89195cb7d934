#include "kernels/conv/nhwc/packed_filters.h"
#include "kernels/simd/runs.h"

enum { ROWS_PER_ITEM = 256 };

struct pack_filters {
    td_tensor weight;
    int64_t groups;
    conv_shape shape;
};

static const arg_spec pack_filters_args[] = {
    TENSOR_ARG(struct pack_filters, weight, "the filters, [O, C/groups, KH, KW]"),
    GROUPS_ARG(struct pack_filters),
};

/* Some filters that lie side by side in each row of the packed weight. */
typedef struct {
    int64_t first_filter, filters;
    int64_t offset, width;
} panel;

static int64_t panel_count(const conv_shape *shape) {
    return is_depthwise(shape) ? divide_up(shape->groups * shape->out_channels, LANES)
                               : shape->groups * divide_up(shape->out_channels, NR);
}

static panel panel_at(const conv_shape *shape, int64_t index) {
    int64_t k = filter_size(shape), outputs = shape->out_channels;
    if (is_depthwise(shape)) {
        int64_t channels = shape->groups * outputs;
        return (panel){depthwise_channel(index, channels), smaller(channels, LANES),
                       index * k * LANES, LANES};
    }
    int64_t group = index / divide_up(outputs, NR), first = index % divide_up(outputs, NR) * NR;
    return (panel){group * outputs + first, smaller(outputs - first, NR),
                   panel_offset(shape, group, first, k), panel_width(shape, first)};
}

/* The row of a panel that holds a filter's weight for one channel and tap. */
static int64_t panel_row(const conv_shape *shape, int64_t channel, int64_t tap) {
    int64_t height = shape->window.down.kernel, width = shape->window.across.kernel;
    if (!is_depthwise(shape))
        tap = tap % width * height + tap / width;
    return tap * shape->in_channels + channel;
}

/* Transposes some weights of each filter into the scratch, and puts each row in its place. */
static void pack_weights(const conv_shape *shape, const struct work *work, panel at,
                         range weights) {
    int64_t k = filter_size(shape), taps = window_tap_count(&shape->window);
    const element *filters = (const element *)work->inputs[0] + at.first_filter * k;
    element *rows = work->scratch;
    if (at.filters < at.width)
        fill_run(rows, 0, length_of(weights) * at.width);
    copy_matrix(rows, at.width,
                &(matrix){filters + weights.first, length_of(weights), at.filters, 1, k});
    clear_denormals(rows, length_of(weights) * at.width);
    for (int64_t i = 0; i < smaller(taps, length_of(weights)); i++) {
        int64_t row = panel_row(shape, (weights.first + i) / taps, (weights.first + i) % taps);
        for (int64_t from = i; from < length_of(weights); from += taps, row++)
            copy_run(work_output(work, at.offset + row * at.width), rows + from * at.width,
                     at.width);
    }
}

static void run_pack_filters(const void *state, const struct work *work) {
    const conv_shape *shape = &((const struct pack_filters *)state)->shape;
    int64_t k = filter_size(shape), blocks = divide_up(k, ROWS_PER_ITEM);
    for (int64_t item = work->first; item < work->last; item++)
        pack_weights(shape, work, panel_at(shape, item / blocks),
                     block_of(item % blocks, ROWS_PER_ITEM, k));
}

static bool plan_pack_filters(void *state, op_plan *plan, td_error *error) {
    struct pack_filters *op = state;
    window_args one_position = {.stride = {1, 1}, .dilation = {1, 1}};
    if (!conv_shape_of_weight(&op->weight, op->groups, one_position, plane_size(&op->weight),
                              &op->shape, error) ||
        !require_nhwc_filters(&op->shape, error) ||
        !plan_shape(plan, &op->weight, 0, (integers){1, {packed_filters_size(&op->shape)}}, error))
        return false;
    int64_t k = filter_size(&op->shape);
    plan_phase(plan, run_pack_filters, panel_count(&op->shape) * divide_up(k, ROWS_PER_ITEM),
               (double)(smaller(k, ROWS_PER_ITEM) * NR));
    return true;
}

DEFINE_OPERATOR(pack_filters, struct pack_filters, pack_filters_args, plan_pack_filters,
                "A convolution's weight, in the layout that conv_nhwc reads.");
