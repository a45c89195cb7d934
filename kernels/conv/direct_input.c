/* The input's gradient, for any shape: the transposed filters times `grad` gives the patches'
 * gradient, a chunk of positions at a time, which is added to the cells that the patches came from.
 * So neither a stride nor padding costs multiplications by zero.
 *
 * The taps are taken all at once, unless there are too many or they lie far apart. Then they are
 * taken one by one. A term of the sum is an output channel, in one such turn. */
#include "kernels/conv/correlate.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

enum {
    GOOD_ROWS = BLOCK_ROWS / 2, /* of the patches' gradient */
    MOST_TAPS = 256,
    MOST_TURNS = 1024, /* are added one after the other, before their total goes to the output */
    MOST_HALO = 32,    /* positions that two boxes both compute, along an axis */
    MOST_COLUMNS = 4 * BLOCK_COLUMNS,
    SLACK = 2 * LANES, /* after a row of totals, since whole vectors are added to it */
    TOTALS_START = SCRATCH_BYTES / ELEMENT_BYTES / 2,
    MOST_TOTALS = TOTALS_START,
};
_Static_assert(PATCH_SCRATCH + MOST_TAPS * (BLOCK_COLUMNS + LINE_ELEMENTS) + LANES <= TOTALS_START,
               "a chunk fits");
_Static_assert((MOST_COLUMNS + SLACK) * GOOD_ROWS <= MOST_TOTALS, "a row of each channel fits");

/* The sums so far for a box of one group, in scratch. */
typedef struct {
    const box *cells;
    element *data;
    int64_t image_step, channel_step, pitch;
} totals;

static bool is_compact(const window_axis *axis) {
    int64_t halo = (window_reach(axis) - 1) / axis->stride;
    return smaller(halo, axis->count) <= MOST_HALO;
}

static pair taps_at_once(const window *fitted) {
    bool all = window_tap_count(fitted) <= MOST_TAPS && is_compact(&fitted->down) &&
               is_compact(&fitted->across);
    return all ? (pair){fitted->down.kernel, fitted->across.kernel} : (pair){1, 1};
}

/* Taps that are taken one by one gain nothing here, unless most of them would meet padding. */
bool prefers_gathering(const window *fitted) {
    pair once = taps_at_once(fitted);
    return fitted->down.stride == 1 && fitted->across.stride == 1 &&
           once.height * once.width == 1 &&
           window_cell_count(fitted) <= 4 * window_position_count(fitted);
}

/* The chunks lie alike whatever the box is, so each cell's terms come in one order. */
static pair chunk_size(const window *fitted) {
    int64_t columns = even_block_size(fitted->across.count, BLOCK_COLUMNS);
    return (pair){even_block_size(fitted->down.count, BLOCK_COLUMNS / columns), columns};
}

/* An axis with only `cells`, numbered from 0, and only `count` taps from `first` on. */
static window_axis narrowed(window_axis axis, range cells, int64_t first, int64_t count) {
    axis.before += cells.first - first * axis.dilation;
    axis.size = length_of(cells);
    axis.kernel = count;
    return axis;
}

static range positions_that_reach(const window_axis *axis) {
    return (range){window_positions(axis, axis->kernel - 1).first, window_positions(axis, 0).last};
}

ALWAYS_INLINE void add_vector(element *to, vec terms, int64_t stride) {
    vec zeros = {0};
    vec_store(to, vec_load(to) + (stride == 1 ? terms : vec_zip_low(terms, zeros)));
    if (stride == 2)
        vec_store(to + LANES, vec_load(to + LANES) + vec_zip_high(terms, zeros));
}

/* The zeros that come with the last vector, or between cells, change no total. */
ALWAYS_INLINE void add_rows(element *to, int64_t to_step, const element *from, int64_t from_step,
                            pair size, int64_t stride) {
    int64_t last = stride > 2 ? 0 : (size.width - 1) / LANES * LANES;
    mask in_last = mask_first(smaller(size.width - last, LANES));
    for (int64_t row = 0; row < size.height; row++, to += to_step, from += from_step) {
        if (stride > 2) {
            for (int64_t i = 0; i < size.width; i++)
                to[i * stride] += from[i];
            continue;
        }
        for (int64_t i = 0; i < last; i += LANES)
            add_vector(to + i * stride, vec_load(from + i), stride);
        add_vector(to + last * stride, (vec)((mask)vec_load(from + last) & in_last), stride);
    }
}

/* The output of `made` has a row for each channel and tap. */
static void add_tap(const totals *sums, const window *chunk, const correlation *made, pair tap) {
    range rows = window_positions(&chunk->down, tap.height);
    range columns = window_positions(&chunk->across, tap.width);
    pair size = {length_of(rows), length_of(columns)};
    if (size.height <= 0 || size.width <= 0)
        return;
    int64_t stride = chunk->across.stride, width = chunk->across.count;
    int64_t row_stride = smaller(chunk->down.stride, chunk->down.size) * sums->pitch;
    int64_t channel_step = window_tap_count(chunk) * made->steps.channels;
    const element *from = made->output + rows.first * width + columns.first +
                          (tap.height * chunk->across.kernel + tap.width) * made->steps.channels;
    element *to = sums->data + window_index(&chunk->down, rows.first, tap.height) * sums->pitch +
                  window_index(&chunk->across, columns.first, tap.width);
    for (int64_t channel = 0; channel < length_of(sums->cells->channels); channel++) {
        for (int64_t image = 0; image < made->images; image++) {
            element *plane = to + image * sums->image_step + channel * sums->channel_step;
            const element *patches = from + image * made->steps.images + channel * channel_step;
            if (stride == 1)
                add_rows(plane, row_stride, patches, width, size, 1);
            else if (stride == 2)
                add_rows(plane, row_stride, patches, width, size, 2);
            else
                add_rows(plane, row_stride, patches, width, size, stride);
        }
    }
}

/* A 1x1 window on `grad`, with only some positions. */
static window_axis points_of(const window_axis *axis, range positions) {
    return (window_axis){axis->count, 1, 1, 1, -positions.first, 0, length_of(positions)};
}

static void add_chunk(const totals *sums, const window *turn, correlation *plan, range rows,
                      range columns, element *scratch) {
    int64_t count = length_of(rows) * length_of(columns);
    plan->source.window = (window){points_of(&turn->down, rows), points_of(&turn->across, columns)};
    plan->output = scratch + PATCH_SCRATCH;
    plan->steps = (extents){{count, 0, odd_pitch(plan->images * count), length_of(columns), 1}};
    correlate(plan, scratch);
    window chunk = {axis_part(turn->down, rows), axis_part(turn->across, columns)};
    for (int64_t row = 0; row < turn->down.kernel; row++) {
        for (int64_t column = 0; column < turn->across.kernel; column++)
            add_tap(sums, &chunk, plan, (pair){row, column});
    }
}

static void add_turn(const totals *sums, const window *turn, correlation *plan, element *scratch) {
    pair size = chunk_size(turn);
    range rows = positions_that_reach(&turn->down), columns = positions_that_reach(&turn->across);
    for (range down = {0, rows.first}; down.last < rows.last;) {
        down = (range){down.last, smaller(round_up(down.last + 1, size.height), rows.last)};
        for (range across = {0, columns.first}; across.last < columns.last;) {
            across =
                (range){across.last, smaller(round_up(across.last + 1, size.width), columns.last)};
            add_chunk(sums, turn, plan, down, across, scratch);
        }
    }
}

static void add_group(const convolution *work, const struct work_item *item, const totals *sums,
                      int64_t group, range terms) {
    const layer *shape = &work->shape;
    const window *fitted = &shape->window;
    const box *cells = &item->box;
    pair once = taps_at_once(fitted);
    int64_t taps = window_tap_count(fitted), outputs = shape->outputs;
    int64_t group_step = outputs * window_position_count(fitted);
    correlation plan = {
        .source = {work->grad, (cells->images.first * shape->groups + group) * group_step,
                   shape->groups * group_step},
        .images = length_of(cells->images),
        .filter_count = length_of(cells->channels) * once.height * once.width,
        .filter_step = taps / (once.height * once.width) * outputs,
    };
    const element *filters =
        item->packed + (group * shape->inputs + cells->channels.first) * taps * outputs;
    for (int64_t term = terms.first; term < terms.last;) {
        int64_t tap = term / outputs, width = fitted->across.kernel;
        window turn = {narrowed(fitted->down, cells->rows, tap / width, once.height),
                       narrowed(fitted->across, cells->columns, tap % width, once.width)};
        /* A box that is lower than the stride is missed by whole rows of taps. */
        if (length_of(positions_that_reach(&turn.down)) <= 0) {
            term = (tap / width + 1) * width * outputs;
            continue;
        }
        plan.terms = (range){term % outputs, smaller(outputs, terms.last - tap * outputs)};
        plan.filters = filters + tap * outputs;
        add_turn(sums, &turn, &plan, item->scratch);
        term += length_of(plan.terms);
    }
}

static void finish_row(element *to, const element *from, int64_t count, bool adds, bool rectify) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec sum = adds ? vec_load(from + i) + vec_load(to + i) : vec_load(from + i);
        vec_store(to + i, vec_finish(sum, rectify));
    }
    vec sum = adds ? vec_load(from + i) + vec_load_first(to + i, count - i) : vec_load(from + i);
    vec_store_first(to + i, vec_finish(sum, rectify), count - i);
}

static void write_totals(const totals *sums, const struct work_item *item, int64_t group,
                         range terms) {
    const box *cells = &item->box;
    const element *from = sums->data;
    element *output = item->output + (group - cells->groups.first) * item->strides.groups;
    bool adds = terms.first > item->k.first;
    bool rectify = false;
    for (int64_t image = 0; image < length_of(cells->images); image++) {
        for (int64_t channel = 0; channel < length_of(cells->channels); channel++) {
            element *to = output + image * item->strides.images + channel * item->strides.channels;
            for (int64_t row = 0; row < length_of(cells->rows); row++, from += sums->pitch)
                finish_row(to + row * item->strides.rows, from, length_of(cells->columns), adds,
                           rectify);
        }
    }
}

static void run_direct_input(const void *state, const struct work_item *item) {
    const convolution *work = state;
    const box *cells = &item->box;
    totals sums = {cells, item->scratch + TOTALS_START, .pitch = length_of(cells->columns) + SLACK};
    sums.channel_step = length_of(cells->rows) * sums.pitch;
    sums.image_step = length_of(cells->channels) * sums.channel_step;
    size_t bytes = (size_t)(length_of(cells->images) * sums.image_step) * ELEMENT_BYTES;
    for (int64_t group = cells->groups.first; group < cells->groups.last; group++) {
        range terms = {0, item->k.first};
        do {
            terms = next_block(terms, MOST_TURNS * work->shape.outputs, item->k);
            memset(sums.data, 0, bytes);
            add_group(work, item, &sums, group, terms);
            write_totals(&sums, item, group, terms);
        } while (terms.last < item->k.last);
    }
}

static int64_t positions_for(const window_axis *axis, int64_t cells, int64_t taps) {
    return smaller(divide_up(cells + (taps - 1) * axis->dilation, axis->stride), axis->count);
}

/* The turns among `all` that a box does not pass over. */
static int64_t turns_met(const window *fitted, int64_t rows, int64_t all) {
    const window_axis *down = &fitted->down;
    int64_t tap_rows = capped_product(rows, positions_for(down, 1, down->kernel));
    return smaller(all, capped_product(tap_rows, fitted->across.kernel) + down->kernel);
}

static double direct_input_ns(const void *state, const extents *size, int64_t depth) {
    const layer *shape = &((const convolution *)state)->shape;
    const window *fitted = &shape->window;
    pair once = taps_at_once(fitted), chunk = chunk_size(fitted);
    int64_t rows = positions_for(&fitted->down, size->rows, once.height);
    int64_t columns = positions_for(&fitted->across, size->columns, once.width);
    extents each = {{size->images, 1, size->channels * once.height * once.width,
                     smaller(rows, chunk.height), smaller(columns, chunk.width)}};
    int64_t outputs = clamp(depth, 1, larger(shape->outputs, 1));
    double chunks = (double)turns_met(fitted, size->rows, divide_up(depth, outputs)) *
                    (double)(rows * columns) / (double)(each.rows * each.columns);
    double adding =
        (double)each.channels *
        patches_ns(fitted->across.stride, (double)(each.images * each.rows), each.columns);
    double writing = (double)(size->images * size->channels * size->rows) *
                     (double)(divide_up(size->columns, LANES) + 2) * PACK_VECTOR_NS;
    return (double)size->groups * (chunks * (correlate_ns(&each, outputs, 1) + adding) + writing);
}

void plan_direct_input(convolution *work, op_plan *plan) {
    const layer *shape = &work->shape;
    const window *fitted = &shape->window;
    pair once = taps_at_once(fitted), size = {fitted->down.size, fitted->across.size};
    int64_t channels = clamp(GOOD_ROWS / (once.height * once.width), 1, shape->inputs);
    int64_t rows = MOST_TOTALS / (channels * (smaller(size.width, MOST_COLUMNS) + SLACK));
    int64_t images = smaller(BLOCK_COLUMNS / window_position_count(fitted), rows / size.height);
    partition_spec grid = {
        .shape = {{shape->images, shape->groups, shape->inputs, size.height, size.width}},
        .max = {{larger(images, 1), 0, channels, rows, MOST_COLUMNS}},
        .align = {.columns = 4 * (int64_t)PANEL_COLUMNS},
        .k = shape->outputs * (window_tap_count(fitted) / (once.height * once.width)),
        .cost = direct_input_ns,
    };
    plan_split_k(&work->split_k, plan, &grid, (split_k_spec){.run = run_direct_input});
}
