#include "kernels/conv/nchw/convolution.h"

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
