/* Depthwise convolution and any other with few filters in a group, forward and for the input's
 * gradient. There is no matrix to speak of, so each filter slides over staged planes. */
#include "kernels/conv/stage.h"
#include "kernels/simd/runs.h"

enum {
    MOST_SHARING = 3,  /* taps that share their loads */
    MATRIX_DEPTH = 12, /* the least at which a product is quicker for the input's gradient */
};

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

/* Adds `count` taps that lie one below the other, as the positions do, and so share their loads. */
ALWAYS_INLINE void add_taps(vec sums[STENCIL_ROWS], const element *cells, int64_t step,
                            const element *weights, int64_t weight_step, int count) {
    vec factors[MOST_SHARING];
    UNROLL
    for (int tap = 0; tap < count; tap++)
        factors[tap] = vec_splat(weights[tap * weight_step]);
    UNROLL
    for (int row = 0; row < STENCIL_ROWS + count - 1; row++) {
        vec cell = vec_load(cells + row * step);
        UNROLL
        for (int tap = 0; tap < count; tap++) {
            if (row >= tap && row - tap < STENCIL_ROWS)
                sums[row - tap] = vec_fma(factors[tap], cell, sums[row - tap]);
        }
    }
}

ALWAYS_INLINE void add_plane(vec sums[STENCIL_ROWS], const stencil *filter, const element *from,
                             const element *weights) {
    const stage *room = filter->room;
    int64_t step = room->position_step, width = room->kernel.width, sign = filter->tap_step;
    int64_t tap = 0, left = room->taps_follow_positions ? room->kernel.height : 0;
    for (; left >= MOST_SHARING; left -= MOST_SHARING, tap += MOST_SHARING * width) {
        for (int64_t i = tap; i < tap + width; i++)
            add_taps(sums, from + room->taps[i], step, weights + i * sign, width * sign,
                     MOST_SHARING);
    }
    if (left == 2) {
        for (int64_t i = tap; i < tap + width; i++)
            add_taps(sums, from + room->taps[i], step, weights + i * sign, width * sign, 2);
        return;
    }
    for (; tap < room->tap_count; tap++)
        add_taps(sums, from + room->taps[tap], step, weights + tap * sign, 0, 1);
}

/* Computes a vector in each of STENCIL_ROWS rows, and stores `size` of that. Inlined, it has gcc
 * prepare addresses for all its paths anew for each filter. */
static __attribute__((noinline)) void sum_column(const stencil *filter, const element *from,
                                                 element *to, int64_t step, pair size) {
    vec sums[STENCIL_ROWS];
    UNROLL
    for (int row = 0; row < STENCIL_ROWS; row++)
        sums[row] = vec_splat(filter->bias);
    for (int64_t input = 0; input < filter->inputs; input++)
        add_plane(sums, filter, from + input * filter->room->plane_stride,
                  filter->weights + input * filter->input_step);
    bool rectify = filter->rectify;
    if (size.height >= STENCIL_ROWS && size.width >= LANES) {
        UNROLL
        for (int row = 0; row < STENCIL_ROWS; row++) {
            __builtin_prefetch(to + (row + STENCIL_ROWS) * step, 1);
            vec_store(to + row * step, vec_finish(sums[row], rectify));
        }
        return;
    }
    vec finished[STENCIL_ROWS];
    UNROLL
    for (int row = 0; row < STENCIL_ROWS; row++)
        finished[row] = vec_finish(sums[row], rectify);
    for (int64_t row = 0; row < smaller(size.height, STENCIL_ROWS); row++)
        copy_run(to + row * step, (element *)&finished[row], smaller(size.width, LANES));
}

/* The last vector of a row overlaps the one before it. */
static void slide(const stencil *filter, element *output, int64_t step, pair size,
                  lookahead *next) {
    for (int64_t first = 0; first < size.height; first += STENCIL_ROWS) {
        const element *from = filter->room->data + first * filter->room->position_step;
        for (int64_t column = 0; column < size.width; column += LANES) {
            int64_t x = larger(smaller(column, size.width - LANES), 0);
            look_ahead(next);
            sum_column(filter, from + x, output + first * step + x, step,
                       (pair){size.height - first, size.width});
        }
    }
}

static void run_filters(const convolution *work, const struct work_item *item, const stage *room,
                        int64_t group, element *output, lookahead next) {
    const box *cells = &item->box;
    int64_t taps = room->tap_count, outputs = work->shape.outputs, inputs = work->shape.inputs;
    const element *weights = (const element *)work->weight->data + group * outputs * inputs * taps;
    for (int64_t channel = cells->channels.first; channel < cells->channels.last; channel++) {
        const element *bias = bias_from(work, group * outputs + channel);
        stencil filter =
            work->pass == PASS_FORWARD
                ? (stencil){room, inputs, weights + channel * inputs * taps, taps, 1}
                : (stencil){room, outputs, weights + (channel + 1) * taps - 1, inputs * taps, -1};
        filter.bias = bias ? *bias : 0;
        filter.rectify = false;
        slide(&filter, output + (channel - cells->channels.first) * item->strides.channels,
              item->strides.rows, (pair){length_of(cells->rows), length_of(cells->columns)}, &next);
    }
}

/* The next group's planes, still without their place. Empty unless whole rows are staged. */
static lookahead plan_lookahead(const stage *room, const box *cells, int64_t inputs,
                                int64_t plane) {
    if (length_of(room->columns) < room->width)
        return (lookahead){0};
    int64_t count = length_of(room->rows) * room->width;
    matrix staged = {NULL, inputs, count, plane, 1};
    if (count == plane)
        staged = (matrix){NULL, 1, inputs * plane, 0, 1};
    int64_t turns = length_of(cells->channels) * divide_up(length_of(cells->rows), STENCIL_ROWS) *
                    divide_up(length_of(cells->columns), LANES);
    return lookahead_over(staged, turns);
}

static void run_stencil(const void *state, const struct work_item *item) {
    const convolution *work = state;
    const box *cells = &item->box;
    layer shape = as_forward(work);
    window fitted = {axis_part(shape.window.down, cells->rows),
                     axis_part(shape.window.across, cells->columns)};
    stage room;
    prepare_stage(&room, item->scratch, &fitted, spread_of(work), shape.inputs);
    const element *source = forward_source(work)->data;
    int64_t plane_stride = window_cell_count(&fitted);
    lookahead next = plan_lookahead(&room, cells, shape.inputs, plane_stride);
    for (int64_t image = cells->images.first; image < cells->images.last; image++) {
        element *output = item->output + (image - cells->images.first) * item->strides.images;
        for (int64_t group = cells->groups.first; group < cells->groups.last; group++) {
            const element *planes =
                source + (image * shape.groups + group) * shape.inputs * plane_stride;
            for (int64_t input = 0; input < shape.inputs; input++)
                stage_plane(&room, input, planes + input * plane_stride);
            next.rest.data = planes + shape.inputs * plane_stride + room.rows.first * room.width;
            run_filters(work, item, &room, group,
                        output + (group - cells->groups.first) * item->strides.groups, next);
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

bool plan_stencil(convolution *work, op_plan *plan) {
    layer shape = as_forward(work);
    pair most = stage_limits(&shape, spread_of(work)), size = window_counts(&shape.window);
    /* The input's gradient has a row of its matrix for each tap, so few channels are enough. */
    bool has_matrix = work->pass == PASS_INPUT_GRADIENT && shape.inputs >= MATRIX_DEPTH;
    if (most.height == 0 || has_matrix)
        return false;
    partition_spec grid = {
        .shape = {{shape.images, shape.groups, shape.outputs, size.height, size.width}},
        .max = {.rows = most.height, .columns = most.width},
        .align = {.rows = STENCIL_ROWS, .columns = LANES},
        .k = 1, /* a stencil's sums are too short to split */
        .cost = box_ns,
    };
    plan_split_k(&work->split_k, plan, &grid, (split_k_spec){.run = run_stencil});
    return true;
}
