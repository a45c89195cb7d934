#include "kernels/conv/nhwc/convolution.h"

enum {
    MIN_ITEM_NS = 3000,
    REPEATED_WORK_PENALTY = 2,
    /* With no more pixels than this, the threads divide the weights rather than the pixels. */
    FEW_PIXELS = 100,
};

enum { IMAGES, GROUPS, CHANNELS, ROWS, COLUMNS };

/* The grid's axes, from the outermost to the innermost. A thread takes consecutive items, so with
 * the pixels outermost it finds in its own L2 the pixels that it wrote in the step before. */
static const int *axis_order(const struct nhwc_conv *conv) {
    static const int orders[2][BOX_AXES] = {{IMAGES, ROWS, COLUMNS, GROUPS, CHANNELS},
                                            {GROUPS, CHANNELS, IMAGES, ROWS, COLUMNS}};
    return orders[conv->channels_outermost];
}

static extents in_order(const struct nhwc_conv *conv, const extents *named) {
    extents ordered;
    for (int axis = 0; axis < BOX_AXES; axis++)
        ordered.axes[axis] = named->axes[axis_order(conv)[axis]];
    return ordered;
}

static extents by_name(const struct nhwc_conv *conv, const extents *ordered) {
    extents named;
    for (int axis = 0; axis < BOX_AXES; axis++)
        named.axes[axis_order(conv)[axis]] = ordered->axes[axis];
    return named;
}

static double ordered_ns(const void *state, const extents *ordered, int64_t k) {
    const struct nhwc_conv *conv = state;
    extents named = by_name(conv, ordered);
    return conv->cost(state, &named, k);
}

/* For two threads, the partitioner allows for a whole item's wait at the end of a phase, and so
 * would repeat a fifth of the work to halve that. Items of one size leave less of a wait, so this
 * counts repeated work three times. */
static double penalized_ns(const void *state, const extents *ordered, int64_t k) {
    const struct nhwc_conv *conv = state;
    double ns = ordered_ns(state, ordered, k);
    double boxes = (double)extents_volume(&conv->partition.shape) / (double)extents_volume(ordered);
    return boxes > 2 ? ns + REPEATED_WORK_PENALTY * fmax(ns - conv->whole_ns / boxes, 0) : ns;
}

/* The stride of an axis of length 1 means nothing. */
static int64_t pixel_stride(const conv_shape *shape, const int64_t *strides) {
    return strides[shape->window.across.count > 1 ? 3 : shape->window.down.count > 1 ? 2 : 0];
}

static void run_items(const void *state, const struct work *work) {
    const struct nhwc_conv *conv = state;
    struct nhwc_item item = {.x = work->inputs[INPUT_X],
                             .weight = work->inputs[INPUT_WEIGHT],
                             .y = work->output,
                             .y_stride = pixel_stride(&conv->shape, work->output_strides),
                             .epilogue = epilogue_bind(conv->epilogue, work->inputs),
                             .work = work};
    for (range boxes = {work->first, work->last}; length_of(boxes) > 0;) {
        box ordered = partition_take(&conv->partition, &boxes);
        for (int axis = 0; axis < BOX_AXES; axis++)
            item.box.axes[axis_order(conv)[axis]] = ordered.axes[axis];
        conv->run(conv, &item);
    }
}

bool plan_nhwc_result(const conv_shape *shape, struct epilogue_args *epilogue, op_plan *plan,
                      td_error *error) {
    int64_t filters = shape->groups * shape->out_channels;
    integers axes = {3, {filters, shape->window.down.count, shape->window.across.count}};
    if (!plan_shape(plan, &plan->inputs[INPUT_X].tensor, 1, axes, error))
        return false;
    view result = view_channels_last(&plan->results[0]);
    memcpy(plan->strides, result.strides, sizeof plan->strides);
    plan->strided_result = filters > 1;
    return plan_epilogue(epilogue, plan, INPUT_BIAS, 1, error);
}

/* Makes sure that the outermost axis of pixels is cut, so that neighbouring steps agree on which
 * thread has which pixels. */
static void cut_pixels(partition_spec *grid) {
    int axis = grid->shape.images > 1 ? IMAGES : grid->shape.rows > 1 ? ROWS : COLUMNS;
    int64_t half =
        round_up(divide_up(grid->shape.axes[axis], 2), larger(grid->align.axes[axis], 1));
    if (grid->max.axes[axis] == 0 || grid->max.axes[axis] > half)
        grid->max.axes[axis] = half;
}

void plan_nhwc_items(struct nhwc_conv *conv, op_plan *plan, nhwc_function *run,
                     partition_spec grid) {
    /* The partitioner only halves boxes, so an even number of them now is even in the end. */
    if (grid.max.columns > 0 && grid.align.columns <= 1 && grid.shape.columns > grid.max.columns)
        grid.max.columns = divide_up(grid.shape.columns,
                                     round_up(divide_up(grid.shape.columns, grid.max.columns), 2));
    conv->run = run;
    conv->cost = grid.cost;
    conv->channels_outermost = conv->shares_input || output_pixels(&conv->shape) <= FEW_PIXELS;
    if (!conv->channels_outermost)
        cut_pixels(&grid);
    partition_spec ordered = {in_order(conv, &grid.shape), in_order(conv, &grid.max),
                              in_order(conv, &grid.align), .k = 1,
                              .cost = penalized_ns,        .min_item_ns = MIN_ITEM_NS};
    conv->partition.shape = ordered.shape;
    conv->whole_ns = grid.cost(conv, &grid.shape, 1);
    conv->partition = partition_grid(&ordered, conv, ELEMENT_BYTES);
    conv->partition.item_ns = ordered_ns(conv, &conv->partition.size, 1);
    ordered.cost = ordered_ns;
    ordered.threads = plan->threads;
    partition_for_threads(&conv->partition, &ordered, conv);
    plan_phase(plan, run_items, conv->partition.boxes, conv->partition.item_ns);
}

void take_input(struct nhwc_conv *conv, op_plan *plan, int axis, view layout) {
    view *x = &plan->inputs[INPUT_X];
    if (x->strides[axis] != 1 && x->tensor.shape[axis] > 1)
        *x = layout;
    conv->x_has_bytes = x->tensor.dtype == TD_UINT8;
    conv->x_strides = (extents){{x->strides[0], 0, x->strides[1], x->strides[2], x->strides[3]}};
}

bool input_is_matrix(const struct nhwc_conv *conv, int64_t *pixel_stride) {
    const window_axis *down = &conv->shape.window.down, *across = &conv->shape.window.across;
    const extents *strides = &conv->x_strides;
    *pixel_stride = across->size > 1 ? strides->columns
                    : down->size > 1 ? strides->rows
                                     : strides->images;
    return is_identity(down) && is_identity(across) &&
           (down->size == 1 || strides->rows == across->size * *pixel_stride) &&
           (conv->shape.images == 1 ||
            strides->images == down->size * across->size * *pixel_stride);
}
