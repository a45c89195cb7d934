/* Convolution of any shape, as the filters times the patches. */
#include "kernels/loops/convolution/correlate.h"

static void run_direct(const void *state, const piece *part) {
    const convolution *work = state;
    const layer *shape = &work->shape;
    const box *cells = &part->cells;
    int64_t group_step = shape->inputs * window_cell_count(&shape->window);
    correlation job = {
        .source = {work->x, .image_step = shape->groups * group_step,
                   .window = {axis_part(shape->window.down, cells->rows),
                              axis_part(shape->window.across, cells->columns)}},
        .images = length_of(cells->images),
        .terms = part->terms,
        .filter_count = length_of(cells->channels),
        .filter_step = work->sums.depth,
        .rectify = part->rectify,
        .steps = part->steps,
    };
    for (int64_t group = cells->groups.first; group < cells->groups.last; group++) {
        int64_t filter = group * shape->outputs + cells->channels.first;
        job.source.start = cells->images.first * job.source.image_step + group * group_step;
        job.filters = (const element *)work->weight->data + filter * job.filter_step;
        job.bias = part->terms.first == 0 ? bias_from(work, filter) : NULL;
        job.output = part->output + (group - cells->groups.first) * part->steps.groups;
        correlate(&job, part->scratch);
    }
}

static double direct_ns(const void *state, const extents *size, int64_t depth) {
    const convolution *work = state;
    return correlate_ns(size, depth, work->shape.window.across.stride);
}

void plan_direct(convolution *work, plan *job) {
    const layer *shape = &work->shape;
    pair size = window_counts(&shape->window);
    cutting_rules rules = {
        .whole = {{shape->images, shape->groups, shape->outputs, size.height, size.width}},
        .depth = shape->inputs * window_tap_count(&shape->window),
        .time = direct_ns,
    };
    correlation_limits(&rules, (pair){1, 1});
    plan_pieces(&work->sums, job, run_direct, &rules);
}
