#include "kernels/conv/nhwc/packed_filters.h"

enum { ROWS_PER_ITEM = 256 };

struct pack_filters {
    td_tensor weight, scales;
    struct packing_args packing;
    int64_t groups;
    conv_shape shape;
    struct weights weights; /* of a group, unless it is depthwise */
};

static const arg_spec pack_filters_args[] = {
    TENSOR_ARG(struct pack_filters, weight, "the filters, [O, C/groups, KH, KW]"),
    GROUPS_ARG(struct pack_filters),
    SCALES_ARG(struct pack_filters),
    PACKING_ARGS(struct pack_filters),
};

/* An item is some weights of a vector of filters. */
static void pack_depthwise(const void *state, const struct work *work) {
    const conv_shape *shape = &((const struct pack_filters *)state)->shape;
    int64_t k = filter_size(shape), blocks = divide_up(k, ROWS_PER_ITEM);
    int64_t taps = window_tap_count(&shape->window), filters = shape->groups * shape->out_channels;
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t vector = item / blocks;
        const element *from = work->inputs[0];
        from += depthwise_channel(vector, filters) * k;
        range weights = block_of(item % blocks, ROWS_PER_ITEM, k);
        for (int64_t i = weights.first; i < weights.last; i++) {
            int64_t row = i % taps * shape->in_channels + i / taps;
            element *to = work_output(work, (vector * k + row) * LANES);
            pack_panel(to, LANES, &(matrix){from + i, 1, smaller(filters, LANES), 0, k});
            clear_denormals(to, LANES);
        }
    }
}

static void pack_groups(const void *state, const struct work *work) {
    const struct pack_filters *op = state;
    const window *fitted = &op->shape.window;
    int64_t k = filter_size(&op->shape), items = weights_items(&op->weights);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t group = item / items;
        struct unpacked_weights from = {(const element *)work->inputs[0] +
                                            group * op->shape.out_channels * k,
                                        window_tap_count(fitted),
                                        k,
                                        {fitted->down.kernel, fitted->across.kernel}};
        if (work->inputs[1])
            from.scales = (const element *)work->inputs[1] + group * op->shape.out_channels;
        pack_weights(&op->weights, work_output(work, group * weights_elements(&op->weights)), &from,
                     item % items, work->scratch);
    }
}

static bool plan_pack_filters(void *state, op_plan *plan, td_error *error) {
    struct pack_filters *op = state;
    window_args one_position = {.stride = {1, 1}, .dilation = {1, 1}};
    if (!conv_shape_of_weight(&op->weight, op->groups, one_position, plane_size(&op->weight),
                              &op->shape, error) ||
        !require_packable(&op->shape, op->packing, error))
        return false;
    op->weights = filters_layout(&op->shape, op->packing);
    integers size = {1, {packed_filters_size(&op->shape, &op->weights)}};
    if (op->scales.rank > 1)
        return td_fail(error, TD_INVALID_ARGUMENT, "scales: expected one for each filter");
    if (!check_scales(&op->weights, &op->scales, op->weight.shape[0], error) ||
        !plan_shape(plan, &op->weight, 0, size, error))
        return false;
    int64_t blocks = divide_up(filter_size(&op->shape), ROWS_PER_ITEM);
    if (is_depthwise(&op->shape))
        plan_phase(plan, pack_depthwise, divide_up(op->weight.shape[0], LANES) * blocks,
                   (double)smaller(filter_size(&op->shape), ROWS_PER_ITEM) * VECTOR_BYTES /
                       ELEMENT_BYTES);
    else
        plan_phase(plan, pack_groups, op->groups * weights_items(&op->weights), WEIGHTS_ITEM_NS);
    return true;
}

DEFINE_OPERATOR(pack_filters, struct pack_filters, pack_filters_args, plan_pack_filters,
                "A convolution's weight, in the layout that conv_nhwc reads.");
