/* Depthwise convolution and any other with few filters in a group, forward and for the input's
 * gradient. There is no matrix to speak of, so each filter slides over staged planes. */
#include "kernels/loops/convolution/stage.h"

/* One filter, over all the staged planes. */
typedef struct {
    const stage *room;
    int64_t inputs;
    const element *weights;
    int64_t input_step, tap_step; /* of the weights */
    element bias;
    bool rectify;
} stencil;

static pair spread_of(const convolution *work) {
    const window *fitted = &work->shape.window;
    return work->pass == PASS_FORWARD ? (pair){1, 1}
                                      : (pair){fitted->down.stride, fitted->across.stride};
}

ALWAYS_INLINE void sum_column(vec sums[STENCIL_ROWS], const stencil *filter, const element *from) {
    const stage *room = filter->room;
    int64_t step = room->position_step;
    UNROLL
    for (int row = 0; row < STENCIL_ROWS; row++)
        sums[row] = vec_splat(filter->bias);
    for (int64_t input = 0; input < filter->inputs; input++, from += room->plane_step) {
        const element *weight = filter->weights + input * filter->input_step;
        for (int64_t tap = 0; tap < room->tap_count; tap++) {
            vec factor = vec_splat(weight[tap * filter->tap_step]);
            const element *cells = from + room->taps[tap];
            UNROLL
            for (int row = 0; row < STENCIL_ROWS; row++)
                sums[row] = vec_fma(factor, vec_load(cells + row * step), sums[row]);
        }
    }
}

/* The last vector of a row overlaps the one before it. */
static void slide(stencil filter, element *output, int64_t step, pair size) {
    for (int64_t first = 0; first < size.height; first += STENCIL_ROWS) {
        const element *from = filter.room->data + first * filter.room->position_step;
        for (int64_t next = 0; next < size.width; next += LANES) {
            int64_t x = larger(smaller(next, size.width - LANES), 0);
            vec sums[STENCIL_ROWS];
            sum_column(sums, &filter, from + x);
            element *to = output + first * step + x;
            UNROLL
            for (int row = 0; row < STENCIL_ROWS; row++) {
                if (first + row >= size.height)
                    continue;
                vec sum = vec_finish(sums[row], filter.rectify);
                if (size.width >= LANES)
                    vec_store(to + row * step, sum);
                else
                    vec_store_first(to + row * step, sum, size.width);
            }
        }
    }
}

static void run_filters(const convolution *work, const piece *part, const stage *room,
                        int64_t group, element *output) {
    const box *cells = &part->cells;
    int64_t taps = room->tap_count, outputs = work->shape.outputs, inputs = work->shape.inputs;
    const element *weights = (const element *)work->weight->data + group * outputs * inputs * taps;
    for (int64_t channel = cells->channels.first; channel < cells->channels.last; channel++) {
        const element *bias = bias_from(work, group * outputs + channel);
        stencil filter =
            work->pass == PASS_FORWARD
                ? (stencil){room, inputs, weights + channel * inputs * taps, taps, 1}
                : (stencil){room, outputs, weights + (channel + 1) * taps - 1, inputs * taps, -1};
        filter.bias = bias ? *bias : 0;
        filter.rectify = part->rectify;
        slide(filter, output + (channel - cells->channels.first) * part->steps.channels,
              part->steps.rows, (pair){length_of(cells->rows), length_of(cells->columns)});
    }
}

static void run_stencil(const void *state, const piece *part) {
    const convolution *work = state;
    const box *cells = &part->cells;
    layer shape = as_forward(work);
    window fitted = {axis_part(shape.window.down, cells->rows),
                     axis_part(shape.window.across, cells->columns)};
    stage room;
    prepare_stage(&room, part->scratch, &fitted, spread_of(work), shape.inputs);
    const element *source = forward_source(work)->data;
    for (int64_t image = cells->images.first; image < cells->images.last; image++) {
        element *output = part->output + (image - cells->images.first) * part->steps.images;
        for (int64_t group = cells->groups.first; group < cells->groups.last; group++) {
            int64_t plane = (image * shape.groups + group) * shape.inputs;
            for (int64_t input = 0; input < shape.inputs; input++)
                stage_plane(&room, input, source + (plane + input) * window_cell_count(&fitted));
            run_filters(work, part, &room, group,
                        output + (group - cells->groups.first) * part->steps.groups);
        }
    }
}

static double box_ns(const void *state, const extents *size, int64_t depth) {
    (void)depth;
    layer shape = as_forward(state);
    pair positions = {size->rows, size->columns};
    return stencil_ns(&shape.window, positions, shape.inputs, 0) +
           (double)(size->images * size->groups) *
               stencil_ns(&shape.window, positions, shape.inputs, size->channels);
}

bool plan_stencil(convolution *work, plan *job) {
    layer shape = as_forward(work);
    pair most = stage_limits(&shape, spread_of(work)), size = window_counts(&shape.window);
    if (most.height == 0)
        return false;
    cutting_rules rules = {
        .whole = {{shape.images, shape.groups, shape.outputs, size.height, size.width}},
        .most = {.rows = most.height, .columns = most.width},
        .unit = {.rows = STENCIL_ROWS, .columns = LANES},
        .depth = 1, /* a stencil's sums are too short to split */
        .time = box_ns,
    };
    plan_pieces(&work->sums, job, run_stencil, &rules);
    return true;
}
