/* Convolution of any shape, as the filters times the patches. With a stride of 1, it can give the
 * input's gradient too. */
#include "kernels/conv/correlate.h"

static void run_direct(const void *state, const struct work_item *item) {
    const convolution *work = state;
    layer shape = as_forward(work);
    const box *cells = &item->box;
    int64_t group_step = shape.inputs * window_cell_count(&shape.window);
    correlation plan = {
        .source = {forward_source(work), .image_step = shape.groups * group_step,
                   .window = {axis_part(shape.window.down, cells->rows),
                              axis_part(shape.window.across, cells->columns)},
                   .flipped_channels = work->pass == PASS_FORWARD ? 0 : shape.inputs},
        .images = length_of(cells->images),
        .terms = item->k,
        .filter_count = length_of(cells->channels),
        .filter_step = work->split_k.partition.k,
        .rectify = false,
        .steps = item->strides,
    };
    const element *filters = work->pass == PASS_FORWARD ? work->weight->data : item->packed;
    for (int64_t group = cells->groups.first; group < cells->groups.last; group++) {
        int64_t filter = group * shape.outputs + cells->channels.first;
        plan.source.start = cells->images.first * plan.source.image_step + group * group_step;
        plan.filters = filters + filter * plan.filter_step;
        plan.bias = item->k.first == 0 ? bias_from(work, filter) : NULL;
        plan.output = item->output + (group - cells->groups.first) * item->strides.groups;
        correlate(&plan, item->scratch);
    }
}

static double direct_ns(const void *state, const extents *size, int64_t depth) {
    const convolution *work = state;
    return correlate_ns(size, depth, work->shape.window.across.stride);
}

void plan_direct(convolution *work, op_plan *plan) {
    layer shape = as_forward(work);
    pair size = window_counts(&shape.window);
    int64_t columns = smaller(size.width, BLOCK_COLUMNS);
    int64_t rows = smaller(size.height, BLOCK_COLUMNS / columns);
    partition_spec grid = {
        .shape = {{shape.images, shape.groups, shape.outputs, size.height, size.width}},
        .max = {{BLOCK_COLUMNS / (rows * columns), 0, BLOCK_ROWS, rows, columns}},
        .align = {.channels = STRIP_ROWS, .columns = PANEL_COLUMNS},
        .k = shape.inputs * window_tap_count(&shape.window),
        .cost = direct_ns,
    };
    plan_split_k(&work->split_k, plan, &grid, (split_k_spec){.run = run_direct});
}
