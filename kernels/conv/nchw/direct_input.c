/* The input's gradient, for any shape: the transposed filters times `grad` gives the patches'
 * gradient, a chunk of positions at a time, which is added to the pixels that the patches came
 * from. So neither a stride nor padding costs multiplications by zero.
 *
 * The taps are taken all at once, unless there are too many or they lie far apart. Then they are
 * taken one by one. A step of K is an output channel, in one such pass. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/patch_gemm.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

enum {
    GOOD_ROWS = MC / 2, /* of the patches' gradient */
    MAX_TAPS = 256,
    MAX_PASSES = 1024, /* are added one after the other, before their total goes to the output */
    MAX_HALO = 32,     /* positions that two boxes both compute, along an axis */
    MAX_COLUMNS = 4 * NC,
    SLACK = 2 * LANES, /* after a row of totals, since whole vectors are added to it */
    TOTALS_START = SCRATCH_BYTES / ELEMENT_BYTES / 2,
    MAX_TOTALS = TOTALS_START,
};
_Static_assert(PATCH_SCRATCH + MAX_TAPS * (NC + LINE_ELEMENTS) + LANES <= TOTALS_START,
               "a chunk fits");
_Static_assert((MAX_COLUMNS + SLACK) * GOOD_ROWS <= MAX_TOTALS, "a row of each channel fits");

/* The sums so far for a box of one group, in scratch. */
typedef struct {
    const box *region;
    element *data;
    int64_t image_stride, channel_stride, row_stride;
} totals;

static bool is_compact(const window_axis *axis) {
    int64_t halo = (window_reach(axis) - 1) / axis->stride;
    return smaller(halo, axis->count) <= MAX_HALO;
}

static pair taps_at_once(const window *fitted) {
    bool all = window_tap_count(fitted) <= MAX_TAPS && is_compact(&fitted->down) &&
               is_compact(&fitted->across);
    return all ? (pair){fitted->down.kernel, fitted->across.kernel} : (pair){1, 1};
}

/* Taps that are taken one by one gain nothing here, unless most of them would meet padding. */
bool prefers_gathering(const window *fitted) {
    pair once = taps_at_once(fitted);
    return fitted->down.stride == 1 && fitted->across.stride == 1 &&
           once.height * once.width == 1 &&
           window_pixel_count(fitted) <= 4 * window_position_count(fitted);
}

/* The chunks lie alike whatever the box is, so each pixel's products come in one order. */
static pair chunk_size(const window *fitted) {
    int64_t columns = even_block_size(fitted->across.count, NC);
    return (pair){even_block_size(fitted->down.count, NC / columns), columns};
}

/* An axis with only `indices`, numbered from 0, and only `count` taps from `first` on. */
static window_axis narrowed(window_axis axis, range indices, int64_t first, int64_t count) {
    axis.before += indices.first - first * axis.dilation;
    axis.size = length_of(indices);
    axis.kernel = count;
    return axis;
}

static range positions_that_reach(const window_axis *axis) {
    return (range){window_positions(axis, axis->kernel - 1).first, window_positions(axis, 0).last};
}

ALWAYS_INLINE void add_vector(element *to, vec addend, int64_t stride) {
    vec zeros = {0};
    vec_store(to, vec_load(to) + (stride == 1 ? addend : vec_zip_low(addend, zeros)));
    if (stride == 2)
        vec_store(to + LANES, vec_load(to + LANES) + vec_zip_high(addend, zeros));
}

/* The zeros that come with the last vector, or between pixels, change no total. */
ALWAYS_INLINE void add_rows(element *to, int64_t to_stride, const element *from,
                            int64_t from_stride, pair size, int64_t stride) {
    int64_t last = stride > 2 ? 0 : (size.width - 1) / LANES * LANES;
    mask in_last = mask_first(smaller(size.width - last, LANES));
    for (int64_t row = 0; row < size.height; row++, to += to_stride, from += from_stride) {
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
static void add_tap(const totals *sums, const window *chunk, const patch_product *chunk_product,
                    pair tap) {
    range rows = window_positions(&chunk->down, tap.height);
    range columns = window_positions(&chunk->across, tap.width);
    pair size = {length_of(rows), length_of(columns)};
    if (size.height <= 0 || size.width <= 0)
        return;
    int64_t stride = chunk->across.stride, width = chunk->across.count;
    int64_t row_stride = smaller(chunk->down.stride, chunk->down.size) * sums->row_stride;
    int64_t channel_stride = window_tap_count(chunk) * chunk_product->strides.channels;
    const element *from =
        chunk_product->output + rows.first * width + columns.first +
        (tap.height * chunk->across.kernel + tap.width) * chunk_product->strides.channels;
    element *to = sums->data +
                  window_index(&chunk->down, rows.first, tap.height) * sums->row_stride +
                  window_index(&chunk->across, columns.first, tap.width);
    for (int64_t channel = 0; channel < length_of(sums->region->channels); channel++) {
        for (int64_t image = 0; image < chunk_product->images; image++) {
            element *plane = to + image * sums->image_stride + channel * sums->channel_stride;
            const element *patches =
                from + image * chunk_product->strides.images + channel * channel_stride;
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

static void add_chunk(const totals *sums, const window *pass, patch_product *plan, range rows,
                      range columns, element *scratch) {
    int64_t count = length_of(rows) * length_of(columns);
    plan->source.window = (window){points_of(&pass->down, rows), points_of(&pass->across, columns)};
    plan->output = scratch + PATCH_SCRATCH;
    plan->strides = (extents){{count, 0, odd_stride(plan->images * count), length_of(columns), 1}};
    patch_gemm(plan, scratch);
    window chunk = {axis_part(pass->down, rows), axis_part(pass->across, columns)};
    for (int64_t row = 0; row < pass->down.kernel; row++) {
        for (int64_t column = 0; column < pass->across.kernel; column++)
            add_tap(sums, &chunk, plan, (pair){row, column});
    }
}

static void add_pass(const totals *sums, const window *pass, patch_product *plan,
                     element *scratch) {
    pair size = chunk_size(pass);
    range rows = positions_that_reach(&pass->down), columns = positions_that_reach(&pass->across);
    for (range down = {0, rows.first}; down.last < rows.last;) {
        down = (range){down.last, smaller(round_up(down.last + 1, size.height), rows.last)};
        for (range across = {0, columns.first}; across.last < columns.last;) {
            across =
                (range){across.last, smaller(round_up(across.last + 1, size.width), columns.last)};
            add_chunk(sums, pass, plan, down, across, scratch);
        }
    }
}

static void add_group(const struct convolution *conv, const struct work_item *item,
                      const totals *sums, int64_t group, range k) {
    const conv_shape *shape = &conv->shape;
    const window *fitted = &shape->window;
    const box *region = &item->box;
    pair once = taps_at_once(fitted);
    int64_t taps = window_tap_count(fitted), outputs = shape->out_channels;
    conv_shape reversed = conv_shape_reversed(shape);
    patch_product plan = {
        .source =
            patch_source_at(item->inputs[NCHW_IMAGES], &reversed, region->images.first, group),
        .images = length_of(region->images),
        .filter_count = length_of(region->channels) * once.height * once.width,
        .filter_stride = taps / (once.height * once.width) * outputs,
    };
    const element *filters =
        item->packed + (group * shape->in_channels + region->channels.first) * taps * outputs;
    for (int64_t step = k.first; step < k.last;) {
        int64_t tap = step / outputs, width = fitted->across.kernel;
        window pass = {narrowed(fitted->down, region->rows, tap / width, once.height),
                       narrowed(fitted->across, region->columns, tap % width, once.width)};
        /* A box that is lower than the stride is missed by whole rows of taps. */
        if (length_of(positions_that_reach(&pass.down)) <= 0) {
            step = (tap / width + 1) * width * outputs;
            continue;
        }
        plan.k = (range){step % outputs, smaller(outputs, k.last - tap * outputs)};
        plan.filters = filters + tap * outputs;
        add_pass(sums, &pass, &plan, item->scratch);
        step += length_of(plan.k);
    }
}

static void finish_row(element *to, const element *from, int64_t count, bool adds) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec sum = adds ? vec_load(from + i) + vec_load(to + i) : vec_load(from + i);
        vec_store(to + i, vec_plain_nan(sum));
    }
    vec sum = adds ? vec_load(from + i) + vec_load_first(to + i, count - i) : vec_load(from + i);
    vec_store_first(to + i, vec_plain_nan(sum), count - i);
}

static void write_totals(const totals *sums, const struct work_item *item, int64_t group, range k) {
    const box *region = &item->box;
    const element *from = sums->data;
    element *output = item->output + (group - region->groups.first) * item->strides.groups;
    bool adds = k.first > item->k.first;

    for (int64_t image = 0; image < length_of(region->images); image++) {
        for (int64_t channel = 0; channel < length_of(region->channels); channel++) {
            element *to = output + image * item->strides.images + channel * item->strides.channels;
            for (int64_t row = 0; row < length_of(region->rows); row++, from += sums->row_stride)
                finish_row(to + row * item->strides.rows, from, length_of(region->columns), adds);
        }
    }
}

static void run_direct_input(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    const box *region = &item->box;
    totals sums = {region, item->scratch + TOTALS_START,
                   .row_stride = length_of(region->columns) + SLACK};
    sums.channel_stride = length_of(region->rows) * sums.row_stride;
    sums.image_stride = length_of(region->channels) * sums.channel_stride;
    size_t bytes = (size_t)(length_of(region->images) * sums.image_stride) * ELEMENT_BYTES;
    for (int64_t group = region->groups.first; group < region->groups.last; group++) {
        range k = {0, item->k.first};
        do {
            k = next_block(k, MAX_PASSES * conv->shape.out_channels, item->k);
            memset(sums.data, 0, bytes);
            add_group(conv, item, &sums, group, k);
            write_totals(&sums, item, group, k);
        } while (k.last < item->k.last);
    }
}

static int64_t positions_for(const window_axis *axis, int64_t region, int64_t taps) {
    return smaller(divide_up(region + (taps - 1) * axis->dilation, axis->stride), axis->count);
}

/* The passes among `all` that a box does not skip. */
static int64_t passes_met(const window *fitted, int64_t rows, int64_t all) {
    const window_axis *down = &fitted->down;
    int64_t tap_rows = capped_product(rows, positions_for(down, 1, down->kernel));
    return smaller(all, capped_product(tap_rows, fitted->across.kernel) + down->kernel);
}

static double direct_input_ns(const void *state, const extents *size, int64_t k) {
    const conv_shape *shape = &((const struct convolution *)state)->shape;
    const window *fitted = &shape->window;
    pair once = taps_at_once(fitted), chunk = chunk_size(fitted);
    int64_t rows = positions_for(&fitted->down, size->rows, once.height);
    int64_t columns = positions_for(&fitted->across, size->columns, once.width);
    extents each = {{size->images, 1, size->channels * once.height * once.width,
                     smaller(rows, chunk.height), smaller(columns, chunk.width)}};
    int64_t outputs = clamp(k, 1, larger(shape->out_channels, 1));
    double chunks = (double)passes_met(fitted, size->rows, divide_up(k, outputs)) *
                    (double)(rows * columns) / (double)(each.rows * each.columns);
    double adding =
        (double)each.channels *
        patches_ns(fitted->across.stride, (double)(each.images * each.rows), each.columns);
    double writing = (double)(size->images * size->channels * size->rows) *
                     (double)(divide_up(size->columns, LANES) + 2) * PACK_VECTOR_NS;
    return (double)size->groups * (chunks * (patch_gemm_ns(&each, outputs, 1) + adding) + writing);
}

void plan_direct_input(struct convolution *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    const window *fitted = &shape->window;
    pair once = taps_at_once(fitted), size = {fitted->down.size, fitted->across.size};
    int64_t channels = clamp(GOOD_ROWS / (once.height * once.width), 1, shape->in_channels);
    int64_t rows = MAX_TOTALS / (channels * (smaller(size.width, MAX_COLUMNS) + SLACK));
    int64_t images = smaller(NC / window_position_count(fitted), rows / size.height);
    partition_spec grid = {
        .shape = {{shape->images, shape->groups, shape->in_channels, size.height, size.width}},
        .max = {{larger(images, 1), 0, channels, rows, MAX_COLUMNS}},
        .align = {.columns = 8 * (int64_t)LANES},
        .k = shape->out_channels * (window_tap_count(fitted) / (once.height * once.width)),
        .cost = direct_input_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_direct_input);
}
