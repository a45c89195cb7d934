/* A separable filter on channels-last float32 tensors. Both passes have channels in their lanes.
 * Small row-major planes, whose rows would leave lanes empty, are interleaved to take them too. */
#include "kernels/separable/rescaling.h"
#include "kernels/separable/separable.h"
#include "kernels/separable/sum_or_max.h"
#include "kernels/separable/tap_table.h"
#include "kernels/simd/interleave.h"

enum { MAX_TAPS = MAX_WEIGHTS / NHWC_MAX_COLUMNS, MAX_SPAN = 1024, UNROLLED = 4 };

struct nhwc_scratch {
    element row[MAX_SPAN * NHWC_MAX_CHANNELS]; /* from the vertical pass to the horizontal one */
    element redone[NHWC_MAX_COLUMNS * NHWC_MAX_CHANNELS];
    element column_divisors[NHWC_MAX_COLUMNS];
    struct tap_table down, across;
    vec x[SMALL_PLANE * UNROLLED], y[SMALL_PLANE * UNROLLED]; /* interleaved planes */
};

_Static_assert(sizeof(struct nhwc_scratch) <= SCRATCH_BYTES, "a row fits in scratch");

/* One pass over a row of pixels. The taps of a pixel are `tap_stride` apart in `from`. */
struct pixel_pass {
    const struct tap_table *table;
    int64_t target; /* of the vertical pass, whose pixels all have the same taps */
    const element *from;
    element *to;
    int64_t pixels, from_stride, to_stride, tap_stride;
    /* For the horizontal pass of a mean. */
    const element *column_divisors;
    element row_divisor;
};

/* These are compile-time constants in each copy of the loops. */
typedef struct {
    bool maximum, vertical;
    int width; /* in vectors */
} specialization;

/* Only the last vector may have fewer than LANES `lanes`. A `divisor` of 0 stands for none. */
ALWAYS_INLINE void filter_pixel(specialization kind, element *to, const element *from,
                                int64_t tap_stride, const double *weights, int64_t count,
                                int64_t lanes, element divisor) {
    vec totals[UNROLLED];
    for (int64_t tap = 0; tap == 0 || tap < count; tap++, from += tap_stride) {
        element weight = kind.maximum ? 1 : (element)weights[tap];
        UNROLL
        for (int64_t i = 0; i < kind.width; i++) {
            vec values = vec_load_up_to(from + i * LANES, i + 1 < kind.width ? LANES : lanes);
            totals[i] = tap == 0 ? first_tap(kind.maximum, values, weight)
                                 : next_tap(kind.maximum, totals[i], values, weight);
        }
    }
    UNROLL
    for (int64_t i = 0; i < kind.width; i++) {
        vec total = divisor > 0 ? totals[i] / divisor : totals[i];
        vec_store_up_to(to + i * LANES,
                        kind.maximum || kind.vertical ? total : vec_plain_nan(total),
                        i + 1 < kind.width ? LANES : lanes);
    }
}

ALWAYS_INLINE void filter_pixels(specialization kind, struct pixel_pass pass, int64_t channel,
                                 int64_t lanes) {
    const int64_t max_taps = pass.table->map->max_taps;
    taps found = pass.table->found[pass.target];
    for (int64_t i = 0; i < pass.pixels; i++) {
        if (!kind.vertical)
            found = pass.table->found[i];
        const double *weights = pass.table->weights + (kind.vertical ? pass.target : i) * max_taps;
        const element *from =
            pass.from + (kind.vertical ? i : found.first) * pass.from_stride + channel;
        element *to = pass.to + i * pass.to_stride + channel;
        bool divides = !kind.maximum && !kind.vertical && pass.column_divisors;
        element divisor = divides ? pass.column_divisors[i] * pass.row_divisor : 0;
        if (found.count == 2)
            filter_pixel(kind, to, from, pass.tap_stride, weights, 2, lanes, divisor);
        else
            filter_pixel(kind, to, from, pass.tap_stride, weights, found.count, lanes, divisor);
    }
}

/* The loop over pixels is the inner one, since a pixel may be as short as one vector. */
ALWAYS_INLINE void run_pass(bool maximum, bool vertical, struct pixel_pass pass, int64_t channels) {
    int64_t done = 0;
    for (; channels - done >= (int64_t)UNROLLED * LANES; done += (int64_t)UNROLLED * LANES)
        filter_pixels((specialization){maximum, vertical, UNROLLED}, pass, done, LANES);
    for (; channels - done > LANES; done += 2L * LANES)
        filter_pixels((specialization){maximum, vertical, 2}, pass, done, channels - done - LANES);
    if (done < channels)
        filter_pixels((specialization){maximum, vertical, 1}, pass, done, channels - done);
}

/* A single tap has no stride, and its map's may be too large to multiply. */
static int64_t tap_stride_of(const axis_map *map) {
    return smaller(map->tap_stride, map->sources);
}

ALWAYS_INLINE void filter_rows(bool maximum, const struct separable *filter,
                               const struct nhwc_item *item) {
    struct nhwc_scratch *memory = item->scratch;
    const struct tap_table *down = &memory->down, *across = &memory->across;
    const nhwc_strides x = item->x_strides, y = item->y_strides;
    const int64_t channels = item->channels, stride = round_up(channels, LANES);
    struct pixel_pass vertical = {
        down, .to = memory->row, across->span, x.pixel, stride, tap_stride_of(down->map) * x.row};
    struct pixel_pass horizontal = {
        across,        0,      memory->row, item->y,
        across->count, stride, y.pixel,     tap_stride_of(across->map) * stride};
    for (; vertical.target < down->count; vertical.target++, horizontal.to += y.row) {
        int64_t row = down->first + down->found[vertical.target].first;
        vertical.from = (const element *)item->x + row * x.row + across->first * x.pixel;
        if (is_mean(filter)) {
            horizontal.column_divisors = memory->column_divisors;
            horizontal.row_divisor =
                (element)pooling_divisor(&filter->down.pooling, item->rows.first + vertical.target);
        }
        run_pass(maximum, true, vertical, channels);
        run_pass(maximum, false, horizontal, channels);
    }
}

static void fill_columns(const struct separable *filter, const struct nhwc_item *item) {
    struct nhwc_scratch *memory = item->scratch;
    tap_table_fill(&memory->across, &filter->across, item->columns, filter->how == FILTER_MAX);
    for (int64_t i = 0; is_mean(filter) && i < memory->across.count; i++)
        memory->column_divisors[i] =
            (element)pooling_divisor(&filter->across.pooling, item->columns.first + i);
}

static void fill_rows(const struct separable *filter, const struct nhwc_item *item) {
    struct nhwc_scratch *memory = item->scratch;
    tap_table_fill(&memory->down, &filter->down, item->rows, filter->how == FILTER_MAX);
}

static void run_item(const struct separable *filter, const struct nhwc_item *item) {
    if (filter->how == FILTER_MAX)
        filter_rows(true, filter, item);
    else
        filter_rows(false, filter, item);
}

static void redo_item(const struct separable *filter, const struct nhwc_item *item) {
    const struct separable scaled = scaled_down(filter);
    element *redone = ((struct nhwc_scratch *)item->scratch)->redone, *y = item->y;
    struct nhwc_item row = *item;
    row.y = redone;
    row.y_strides.pixel = item->channels;
    fill_columns(&scaled, item);
    for (int64_t i = item->rows.first; i < item->rows.last; i++, y += item->y_strides.row) {
        row.rows = (range){i, i + 1};
        fill_rows(&scaled, &row);
        run_item(&scaled, &row);
        for (int64_t j = 0; j < length_of(item->columns); j++)
            replace_non_finite(y + j * item->y_strides.pixel, redone + j * item->channels,
                               item->channels, &scaled);
    }
    fill_columns(filter, item);
}

static void filter_item(const void *state, const struct nhwc_item *item) {
    if (!item->same_columns)
        fill_columns(state, item);
    fill_rows(state, item);
    take_overflow();
    run_item(state, item);
    if (take_overflow())
        redo_item(state, item);
}

bool try_nhwc_filter(struct separable *filter, op_plan *plan) {
    const axis_map *down = &filter->down, *across = &filter->across;
    if (!nhwc_applies(plan) || plan->results[0].dtype != TD_FLOAT32 ||
        larger(down->max_taps, across->max_taps) > MAX_TAPS || across->reach >= MAX_SPAN / 2)
        return false;
    /* A box of one column reads all of its reach, which the time must cover where that is long. */
    double span = fmax(fmin(across->advance, MAX_SPAN), (double)across->reach / 8);
    double loads = (double)(down->max_taps + 1) * span + (double)(across->max_taps + 1);
    nhwc_spec spec = {filter_item, .element_ns = 1.2 * loads / VECTOR_BYTES, .pixel_ns = 2 + span,
                      .table_ns = tap_table_ns(down, filter->how == FILTER_MAX),
                      .max_columns =
                          (int64_t)fmin((double)(MAX_SPAN - 1 - across->reach) / across->advance,
                                        NHWC_MAX_COLUMNS) +
                          1};
    plan_nhwc(FIRST_MEMBER(filter, nhwc), plan, spec);
    return true;
}

/* As many planes go together as fit in the first-level cache. */
static void small_planes_tile(const void *state, const struct tile *tile) {
    enum { NEAR_VECTORS = (32 << 10) / VECTOR_BYTES };
    const struct separable *filter = state;
    struct nhwc_scratch *memory = tile->scratch;
    int64_t area = filter->down.sources * filter->across.sources,
            count = tile->rows * tile->columns;
    int64_t vectors = clamp(NEAR_VECTORS / (area + count), 1, UNROLLED), stride = vectors * LANES;
    struct nhwc_item item = {
        .rows = {tile->row, tile->row + tile->rows},
        .columns = {tile->column, tile->column + tile->columns},
        .x = memory->x,
        .y = memory->y,
        .x_strides = {.row = filter->across.sources * stride, stride},
        .y_strides = {.row = tile->columns * stride, stride},
        .scratch = memory,
    };
    fill_columns(filter, &item);
    fill_rows(filter, &item);
    element *x = (element *)tile->sources[0], *y = tile->output;
    for (int64_t first = 0; first < tile->planes; first += stride) {
        int64_t last = smaller(first + stride, tile->planes);
        item.channels = round_up(last - first, LANES);
        for (int64_t i = 0, plane = first; plane < last; i++, plane += LANES)
            interleave_planes(memory->x + i, vectors,
                              &(plane_runs){x + plane * area, area, last - plane, area});
        run_item(filter, &item);
        for (int64_t i = 0, plane = first; plane < last; i++, plane += LANES)
            deinterleave_planes(&(plane_runs){y + plane * count, count, last - plane, count},
                                memory->y + i, vectors);
    }
}

bool try_small_planes(struct separable *filter, op_plan *plan) {
    const axis_map *down = &filter->down, *across = &filter->across;
    int64_t area = capped_product(down->sources, across->sources);
    int64_t count = capped_product(down->targets, across->targets);
    if (plan->results[0].dtype != TD_FLOAT32 || larger(area, count) > SMALL_PLANE ||
        smaller(area, count) == 0 || larger(down->max_taps, across->max_taps) > MAX_TAPS)
        return false;
    int64_t loads = down->targets * across->sources * down->max_taps + count * across->max_taps;
    int64_t transposed = area + count + LANES;
    double plane_ns =
        (0.4 * (double)loads + 0.7 * (double)transposed) * ELEMENT_BYTES / VECTOR_BYTES;
    plan_filter_tiles(filter, plan, (tiling){small_planes_tile, plane_ns / (double)count});
    return true;
}
