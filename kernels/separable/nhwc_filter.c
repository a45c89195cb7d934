#include "kernels/separable/nhwc_filter.h"

#include "kernels/separable/sum_or_max.h"
#include "kernels/separable/tap_table.h"

enum { MAX_TAPS = MAX_WEIGHTS / NHWC_MAX_COLUMNS, MAX_SPAN = 1024, UNROLLED = 4 };

struct nhwc_scratch {
    element row[MAX_SPAN * NHWC_MAX_CHANNELS]; /* from the vertical pass to the horizontal one */
    struct tap_table down, across;
};

_Static_assert(sizeof(struct nhwc_scratch) <= SCRATCH_BYTES, "a row fits in scratch");

/* The taps of one target: runs of elements that are `stride` apart. */
typedef struct {
    const element *first;
    int64_t stride, count;
    const double *weights;
} tap_runs;

/* Writes `width` vectors, of which the last has `lanes`. */
ALWAYS_INLINE void filter_vectors(bool maximum, element *to, tap_runs from, int width,
                                  int64_t lanes) {
    vec totals[UNROLLED];
    UNROLL
    for (int64_t i = 0; i < width; i++)
        totals[i] = first_tap(maximum, vec_load_up_to(from.first + i * LANES, lanes),
                              maximum ? 1 : (element)from.weights[0]);
    for (int64_t tap = 1; tap < from.count; tap++) {
        from.first += from.stride;
        UNROLL
        for (int64_t i = 0; i < width; i++)
            totals[i] = next_tap(maximum, totals[i], vec_load_up_to(from.first + i * LANES, lanes),
                                 maximum ? 1 : (element)from.weights[tap]);
    }
    UNROLL
    for (int64_t i = 0; i < width; i++)
        vec_store_up_to(to + i * LANES, maximum ? totals[i] : vec_plain_nan(totals[i]), lanes);
}

ALWAYS_INLINE void filter_run(bool maximum, element *to, tap_runs from, int64_t length) {
    const int64_t block = (int64_t)UNROLLED * LANES;
    for (; length >= block; length -= block, to += block, from.first += block)
        filter_vectors(maximum, to, from, UNROLLED, LANES);
    for (; length >= LANES; length -= LANES, to += LANES, from.first += LANES)
        filter_vectors(maximum, to, from, 1, LANES);
    if (length > 0)
        filter_vectors(maximum, to, from, 1, length);
}

/* A single tap has no stride, and its map's may be too large to multiply. */
ALWAYS_INLINE tap_runs runs_of(const struct tap_table *table, int64_t target, const element *source,
                               int64_t stride) {
    taps found = table->found[target];
    return (tap_runs){source + found.first * stride,
                      smaller(table->map->tap_stride, table->map->sources) * stride, found.count,
                      table->weights + target * table->map->max_taps};
}

ALWAYS_INLINE void filter_rows(bool maximum, const struct nhwc_item *item) {
    struct nhwc_scratch *memory = item->scratch;
    const struct tap_table *down = &memory->down, *across = &memory->across;
    const nhwc_strides x_strides = item->x_strides, y_strides = item->y_strides;
    const int64_t channels = item->channels;
    const element *x =
        (const element *)item->x + down->first * x_strides.row + across->first * x_strides.pixel;
    /* Where pixels follow one another without a gap, a whole row is one run. */
    int64_t runs = x_strides.pixel == channels ? 1 : across->span;
    int64_t length = across->span * channels / runs;
    for (int64_t row = 0; row < down->count; row++) {
        tap_runs rows = runs_of(down, row, x, x_strides.row);
        for (int64_t run = 0; run < runs; run++, rows.first += x_strides.pixel)
            filter_run(maximum, memory->row + run * length, rows, length);
        element *y = (element *)item->y + row * y_strides.row;
        for (int64_t column = 0; column < across->count; column++, y += y_strides.pixel)
            filter_run(maximum, y, runs_of(across, column, memory->row, channels), channels);
    }
}

static void filter_item(const void *state, const struct nhwc_item *item) {
    const struct separable *filter = state;
    struct nhwc_scratch *memory = item->scratch;
    bool maximum = filter->how == FILTER_MAX;
    tap_table_fill(&memory->down, &filter->down, item->rows, maximum);
    if (!item->same_columns)
        tap_table_fill(&memory->across, &filter->across, item->columns, maximum);
    if (maximum)
        filter_rows(true, item);
    else
        filter_rows(false, item);
}

bool try_nhwc_filter(struct separable *filter, op_plan *plan) {
    const axis_map *down = &filter->down, *across = &filter->across;
    if (!nhwc_applies(plan) || plan->results[0].dtype != TD_FLOAT32 ||
        larger(down->max_taps, across->max_taps) > MAX_TAPS || across->reach >= MAX_SPAN / 2)
        return false;
    /* A box of one column reads all of its reach, which the time must cover where that is long. */
    double span = fmax(fmin(across->advance, MAX_SPAN), (double)across->reach / 8);
    double loads = (double)(down->max_taps + 1) * span + (double)(across->max_taps + 1);
    nhwc_spec spec = {filter_item, .element_ns = 0.3 * loads / LANES, .pixel_ns = 2 + span,
                      .table_ns = tap_table_ns(down, filter->how == FILTER_MAX),
                      .max_columns =
                          (int64_t)fmin((double)(MAX_SPAN - 1 - across->reach) / across->advance,
                                        NHWC_MAX_COLUMNS) +
                          1};
    plan_nhwc(&filter->nhwc, plan, spec);
    return true;
}
