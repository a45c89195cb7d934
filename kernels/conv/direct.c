/* Convolution of any shape, as the filters times the patches. With a stride of 1, it can give the
 * input's gradient too. */
#include "kernels/conv/correlate.h"

static void run_direct(const void *state, const portion *part) {
    const convolution *work = state;
    layer shape = as_forward(work);
    const box *cells = &part->cells;
    int64_t group_step = shape.inputs * window_cell_count(&shape.window);
    correlation plan = {
        .source = {forward_source(work), .image_step = shape.groups * group_step,
                   .window = {axis_part(shape.window.down, cells->rows),
                              axis_part(shape.window.across, cells->columns)},
                   .flipped_channels = work->pass == PASS_FORWARD ? 0 : shape.inputs},
        .images = length_of(cells->images),
        .terms = part->terms,
        .filter_count = length_of(cells->channels),
        .filter_step = work->sums.depth,
        .rectify = part->rectify,
        .steps = part->steps,
    };
    const element *filters = work->pass == PASS_FORWARD ? work->weight->data : part->packed;
    for (int64_t group = cells->groups.first; group < cells->groups.last; group++) {
        int64_t filter = group * shape.outputs + cells->channels.first;
        plan.source.start = cells->images.first * plan.source.image_step + group * group_step;
        plan.filters = filters + filter * plan.filter_step;
        plan.bias = part->terms.first == 0 ? bias_from(work, filter) : NULL;
        plan.output = part->output + (group - cells->groups.first) * part->steps.groups;
        correlate(&plan, part->scratch);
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
    cutting_rules rules = {
        .whole = {{shape.images, shape.groups, shape.outputs, size.height, size.width}},
        .most = {{BLOCK_COLUMNS / (rows * columns), 0, BLOCK_ROWS, rows, columns}},
        .unit = {.channels = STRIP_ROWS, .columns = PANEL_COLUMNS},
        .depth = shape.inputs * window_tap_count(&shape.window),
        .time = direct_ns,
    };
    plan_summation(&work->sums, plan, run_direct, &rules);
}
