#include "kernels/conv/nchw/algorithms.h"

/* Applies an epilogue in place to some channels of one image, at an offset within the box. */
static void finish_planes(const struct convolution *conv, const struct work_item *item,
                          struct epilogue epilogue, int64_t image, int64_t group) {
    const box *region = &item->box;
    const extents *strides = &item->strides;
    int64_t offset = (image - region->images.first) * strides->images +
                     (group - region->groups.first) * strides->groups;
    int64_t channel = group * conv->shape.out_channels + region->channels.first;
    pair size = {length_of(region->rows), length_of(region->columns)};
    if (size.width == strides->rows)
        size = (pair){1, size.height * size.width};
    epilogue.per_row = true;
    epilogue.residual_stride = strides->channels;
    for (int64_t row = 0; row < size.height; row++, offset += strides->rows) {
        struct epilogue placed = epilogue_skip(epilogue, channel, item->offset + offset);
        epilogue_apply(&placed, item->output + offset, strides->channels,
                       length_of(region->channels), size.width);
    }
}

static void finish_box(const struct convolution *conv, const struct work_item *item,
                       struct epilogue epilogue) {
    const struct epilogue_args *args = epilogue.args;
    if (!epilogue.bias && !epilogue.scale && !epilogue.residual && args->head == HEAD_LINEAR &&
        !args->has_tail)
        return;
    for (int64_t image = item->box.images.first; image < item->box.images.last; image++) {
        for (int64_t group = item->box.groups.first; group < item->box.groups.last; group++)
            finish_planes(conv, item, epilogue, image, group);
    }
}

static void run_item(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    conv->run(state, item);
    if (!conv->epilogue || !item->is_final)
        return;
    struct epilogue epilogue = epilogue_bind(conv->epilogue, item->inputs);
    if (bias_from(conv, item, 0))
        epilogue.bias = NULL;
    finish_box(conv, item, epilogue);
}

static void finish_split(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    finish_box(conv, item, epilogue_bind(conv->epilogue, item->inputs));
}

void plan_nchw_items(struct convolution *conv, op_plan *plan, const partition_spec *grid,
                     item_function *run) {
    conv->run = run;
    plan_split_k(&conv->split_k, plan, grid,
                 (split_k_spec){run_item, conv->epilogue ? finish_split : NULL});
}

/* The direct algorithms take the input's gradient from a packed weight: in each group, a row for
 * each input channel and tap, which holds the output channels. */

enum { SIDE = 64 }; /* of the square that is an item */

static matrix transposed_group(const conv_shape *shape) {
    int64_t weights = shape->in_channels * window_tap_count(&shape->window);
    return (matrix){NULL, weights, shape->out_channels, 1, weights};
}

static void pack_weight(const void *state, const struct work *work) {
    const struct convolution *conv = state;
    matrix filters = transposed_group(&conv->shape);
    int64_t down = divide_up(filters.rows, SIDE), across = divide_up(filters.columns, SIDE);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t start = item / (down * across) * filters.rows * filters.columns;
        range rows = block_of(item / across % down, SIDE, filters.rows);
        range columns = block_of(item % across, SIDE, filters.columns);
        filters.data = (const element *)work->inputs[NCHW_WEIGHT] + start;
        matrix square = matrix_block(filters, rows, columns);
        copy_matrix((element *)work->packed + start + rows.first * filters.columns + columns.first,
                    filters.columns, &square);
    }
}

static void plan_transposed_weight(const struct convolution *conv, op_plan *plan) {
    if (conv->shape.out_channels == 0)
        return;
    matrix filters = transposed_group(&conv->shape);
    plan->packed.source = conv->weight;
    plan->packed.key = packed_key(PACKED_TRANSPOSED, (uint64_t)conv->shape.groups);
    plan->packed.bytes = (int64_t)td_tensor_bytes(conv->weight);
    int64_t pixels = smaller(filters.rows, SIDE) * smaller(filters.columns, SIDE);
    plan_phase(plan, pack_weight,
               conv->shape.groups * divide_up(filters.rows, SIDE) *
                   divide_up(filters.columns, SIDE),
               20 + (double)pixels * PACK_VECTOR_NS * ELEMENT_BYTES / VECTOR_BYTES);
}

/* Where each pixel stays in its place, a plane is as good as one long row. */
static void flatten(window *fitted) {
    if (!is_identity(&fitted->down) || !is_identity(&fitted->across))
        return;
    fitted->across.size = fitted->across.count = window_pixel_count(fitted);
    fitted->down.size = fitted->down.count = 1;
}

/* In float64, Winograd's rounding errors would be too large. */
static bool try_winograd(struct convolution *conv, op_plan *plan) {
#ifdef ELEMENT_IS_FLOAT32
    return conv->pass == PASS_WEIGHT_GRADIENT ? plan_winograd_weight(conv, plan)
                                              : plan_winograd(conv, plan);
#else
    (void)conv;
    (void)plan;
    return false;
#endif
}

static bool try_stencil(struct convolution *conv, op_plan *plan) {
#ifdef ELEMENT_IS_FLOAT32
    if (plan_depthwise_planes(conv, plan))
        return true;
#endif
    return conv->pass == PASS_WEIGHT_GRADIENT ? plan_stencil_weight(conv, plan)
                                              : plan_stencil(conv, plan);
}

void plan_convolution(struct convolution *conv, conv_algorithm algorithm, op_plan *plan) {
    if (td_tensor_count(&plan->results[0]) == 0)
        return;
    plan->flops = conv_flops(&conv->shape);
    flatten(&conv->shape.window);
    if ((algorithm == ALGORITHM_AUTO && try_winograd(conv, plan)) || try_stencil(conv, plan))
        return;
    if (conv->pass == PASS_INPUT_GRADIENT)
        plan_transposed_weight(conv, plan);
    if (conv->pass == PASS_WEIGHT_GRADIENT)
        plan_direct_weight(conv, plan);
    else if (conv->pass == PASS_FORWARD || prefers_gathering(&conv->shape.window))
        plan_direct_forward(conv, plan);
    else
        plan_direct_input(conv, plan);
}
