/* The input's gradient, for any shape: one correlation with `grad` for each phase of the taps, so
 * that a stride costs no multiplications by zero.
 *
 * The weight's form has a row for each input channel. Its terms are in order of the phase down, the
 * phase across, the output channel, and the taps of the phase. */
#include "kernels/geometry/phases.h"
#include "kernels/loops/convolution/correlate.h"
#include "kernels/simd/runs.h"

/* An item of the form is a square of output and input channels, for some of the taps. */
enum { FORM_CHANNELS = 32, FORM_TAPS = 32 };

static extents form_items(const layer *shape) {
    return (extents){{1, shape->groups, divide_up(shape->inputs, FORM_CHANNELS),
                      divide_up(shape->outputs, FORM_CHANNELS),
                      divide_up(window_tap_count(&shape->window), FORM_TAPS)}};
}

/* The first term of a pair of phases. */
static int64_t first_term(const layer *shape, range rows, range columns) {
    return (rows.first * shape->window.across.kernel + length_of(rows) * columns.first) *
           shape->outputs;
}

static void sort_taps(const convolution *work, const box *part, element *form) {
    const layer *shape = &work->shape;
    tap_phases down = phases_of(&shape->window.down), across = phases_of(&shape->window.across);
    int64_t taps = window_tap_count(&shape->window), width = across.axis.kernel;
    int64_t group_start = part->groups.first * shape->outputs * shape->inputs * taps;
    for (int64_t tap = part->columns.first; tap < part->columns.last; tap++) {
        int64_t row = tap / width, column = tap % width;
        range rows = phase_taps(&down, row % down.count);
        range columns = phase_taps(&across, column % across.count);
        int64_t step = length_of(rows) * length_of(columns);
        const element *from = (const element *)work->weight->data + group_start + tap;
        element *to = form + group_start + first_term(shape, rows, columns) +
                      row / down.count * length_of(columns) + column / across.count;
        for (int64_t input = part->channels.first; input < part->channels.last; input++) {
            for (int64_t output = part->rows.first; output < part->rows.last; output++)
                to[input * shape->outputs * taps + output * step] =
                    from[(output * shape->inputs + input) * taps];
        }
    }
}

static void make_form(const void *state, const task *job) {
    const convolution *work = state;
    const layer *shape = &work->shape;
    cutting cut = {
        .whole = {{1, shape->groups, shape->inputs, shape->outputs,
                   window_tap_count(&shape->window)}},
        .size = {{1, 1, FORM_CHANNELS, FORM_CHANNELS, FORM_TAPS}},
        .counts = form_items(shape),
    };
    for (int64_t item = job->first; item < job->last; item++) {
        box part = box_at(&cut, item);
        sort_taps(work, &part, job->form);
    }
}

static void clear_box(const piece *part) {
    const box *cells = &part->cells;
    for (int64_t image = 0; image < length_of(cells->images); image++) {
        for (int64_t group = 0; group < length_of(cells->groups); group++) {
            element *to = part->output + image * part->steps.images + group * part->steps.groups;
            for (int64_t channel = 0; channel < length_of(cells->channels); channel++) {
                for (int64_t row = 0; row < length_of(cells->rows); row++)
                    fill_run(to + channel * part->steps.channels + row * part->steps.rows, 0,
                             length_of(cells->columns));
            }
        }
    }
}

/* `terms` are all those of the pair of phases, of which the piece may have only some. */
static void run_phase(const convolution *work, const piece *part, window fitted, pair first_cell,
                      range terms) {
    const layer *shape = &work->shape;
    const box *cells = &part->cells;
    int64_t group_step = shape->outputs * window_position_count(&shape->window);
    correlation job = {
        .source = {work->grad, .image_step = shape->groups * group_step, .window = fitted},
        .images = length_of(cells->images),
        .terms = {larger(part->terms.first - terms.first, 0),
                  smaller(part->terms.last, terms.last) - terms.first},
        .filter_count = length_of(cells->channels),
        .filter_step = work->sums.depth,
        .rectify = part->rectify,
        .steps = part->steps,
    };
    job.steps.rows *= smaller(shape->window.down.stride, shape->window.down.size);
    job.steps.columns = shape->window.across.stride;
    element *output = part->output + (first_cell.height - cells->rows.first) * part->steps.rows +
                      (first_cell.width - cells->columns.first);
    for (int64_t group = cells->groups.first; group < cells->groups.last; group++) {
        int64_t filter = group * shape->inputs + cells->channels.first;
        job.source.start = cells->images.first * job.source.image_step + group * group_step;
        job.filters = part->form + filter * job.filter_step + terms.first;
        job.output = output + (group - cells->groups.first) * part->steps.groups;
        correlate(&job, part->scratch);
    }
}

/* Runs those phases across that go with one phase down, from term number `term` on. */
static void run_phases_across(const convolution *work, const piece *part, range rows,
                              window_axis down, int64_t first_row, int64_t term) {
    const layer *shape = &work->shape;
    tap_phases across = phases_of(&shape->window.across);
    int64_t tap_terms = length_of(rows) * shape->outputs;
    int64_t start = first_term(shape, rows, (range){0, 0});
    for (int64_t number = phase_at(&across, (term - start) / tap_terms); number < across.count;
         number++) {
        range columns = phase_taps(&across, number);
        range terms = {start + columns.first * tap_terms, start + columns.last * tap_terms};
        if (terms.first >= part->terms.last)
            return;
        pair cell = {first_row};
        window fitted = {down, phase_window(&across, number, part->cells.columns, &cell.width)};
        if (fitted.across.count > 0)
            run_phase(work, part, fitted, cell, terms);
    }
}

static bool reaches_every_cell(const window_axis *axis) {
    return phases_of(axis).count == axis->stride;
}

static void run_direct_input(const void *state, const piece *part) {
    const convolution *work = state;
    const window *fitted = &work->shape.window;
    if (!reaches_every_cell(&fitted->down) || !reaches_every_cell(&fitted->across) ||
        length_of(part->terms) < larger(work->sums.depth, 1))
        clear_box(part);
    tap_phases down = phases_of(&fitted->down);
    int64_t row_terms = fitted->across.kernel * work->shape.outputs;
    for (int64_t term = part->terms.first; term < part->terms.last;) {
        int64_t number = phase_at(&down, term / row_terms), first_row;
        range rows = phase_taps(&down, number);
        window_axis axis = phase_window(&down, number, part->cells.rows, &first_row);
        if (axis.count > 0)
            run_phases_across(work, part, rows, axis, first_row, term);
        term = rows.last * row_terms;
    }
}

/* A box that is smaller than the stride meets only some of the phases, and passes over others. */
static double direct_input_ns(const void *state, const extents *size, int64_t depth) {
    const double passing_ns = 15, cell_ns = 0.3;
    const convolution *work = state;
    const window_axis *down = &work->shape.window.down, *across = &work->shape.window.across;
    pair phases = {phases_of(down).count, phases_of(across).count};
    int64_t each_depth = divide_up(work->sums.depth, phases.height * phases.width);
    int64_t in_part = divide_up(depth, larger(each_depth, 1));
    int64_t rows = smaller(phases.height, size->rows);
    int64_t met = smaller(rows * smaller(phases.width, size->columns), in_part);
    int64_t passed = smaller(phases.height + rows * phases.width, in_part);
    extents each = *size;
    each.rows = divide_up(size->rows, down->stride);
    each.columns = divide_up(size->columns, across->stride);
    int64_t cells = size->images * size->groups * size->channels * size->rows * size->columns;
    return (double)met * correlate_ns(&each, smaller(each_depth, depth), 1) +
           (double)passed * passing_ns + (double)cells * cell_ns;
}

void plan_direct_input(convolution *work, plan *job) {
    const layer *shape = &work->shape;
    const window_axis *down = &shape->window.down, *across = &shape->window.across;
    int64_t taps = window_tap_count(&shape->window);
    if (shape->outputs > 0) {
        int64_t variant = (shape->groups * down->kernel + phases_of(down).count) * across->kernel +
                          phases_of(across).count;
        job->form.source = work->weight;
        job->form.key = (uint64_t)(FORM_BY_PHASE + FORM_KINDS * variant);
        job->form.bytes = (int64_t)td_tensor_bytes(work->weight);
        extents counts = form_items(shape);
        int64_t items = counts.groups * counts.channels * counts.rows * counts.columns;
        plan_phase(job, make_form, items, 200 + (double)(td_tensor_count(work->weight) / items));
    }
    cutting_rules rules = {
        .whole = {{shape->images, shape->groups, shape->inputs, down->size, across->size}},
        .depth = shape->outputs * taps,
        .time = direct_input_ns,
    };
    correlation_limits(&rules, (pair){down->stride, across->stride});
    plan_pieces(&work->sums, job, run_direct_input, &rules);
}
