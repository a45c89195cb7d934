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
