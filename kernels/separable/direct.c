#include "kernels/separable/stored.h"

#include "kernels/geometry/rectangles.h"
#include "kernels/separable/direct.h"
#include "kernels/simd/overflow.h"

/* A run of a row's taps is added up in a vector, and the runs in a wider type. */
enum { RUN = 2048 };

/* Neighbouring taps of one row. */
typedef struct {
    const stored *first;
    int64_t stride, count;
    const element *weights; /* NULL for a mean or a maximum */
} tap_run;

struct run_weights {
    double exact[RUN];
    element rounded[RUN];
};

/* Lanes past the end of the run hold `padding`. */
ALWAYS_INLINE vec load_taps(tap_run run, int64_t first, vec padding) {
    int64_t count = smaller(run.count - first, LANES);
    if (run.stride == 1 && count == LANES)
        return load_stored(run.first + first);
    if (run.stride == 1)
        return vec_select(mask_first(count), load_first_stored(run.first + first, count), padding);
    for (int64_t lane = 0; lane < count; lane++)
        padding[lane] = run.first[(first + lane) * run.stride];
    return padding;
}

static element sum_run(tap_run run, element scale) {
    vec total = {0};
    for (int64_t i = 0; i < run.count; i += LANES) {
        vec weights = run.weights ? vec_load_up_to(run.weights + i, run.count - i) : vec_splat(1);
        total = vec_fma(load_taps(run, i, vec_splat(0)), weights * scale, total);
    }
    return vec_sum(total);
}

static wide_element filter_run(filter_kind how, tap_run run) {
    if (how != FILTER_MAX) {
        const element scale = (element)0.125 / RUN, total = sum_run(run, 1);
        return isfinite(total) ? total : (wide_element)sum_run(run, scale) / scale;
    }
    vec total = vec_splat(LOWEST);
    for (int64_t i = 0; i < run.count; i += LANES)
        total = max_or_nan(total, load_taps(run, i, vec_splat(LOWEST)));
    return max_of_lanes(total);
}

static wide_element merge_totals(filter_kind how, wide_element a, wide_element b) {
    return how != FILTER_MAX ? a + b : isnan(a) || a > b ? a : b;
}

/* Those of a target's taps that have these numbers. */
static taps find_some(const axis_map *map, int64_t target, range numbers) {
    taps all;
    map->find(map, (range){target, target + 1}, &all);
    numbers = overlap_of(numbers, (range){0, all.count});
    return (taps){all.first + numbers.first * map->tap_stride, length_of(numbers)};
}

/* The total of a rectangle of a target's taps, which is no wider than a run. */
static wide_element filter_taps(const struct separable *filter, const stored *plane, pair target,
                                rectangle numbers, struct run_weights *memory) {
    const axis_map *down = &filter->down, *across = &filter->across;
    taps rows = find_some(down, target.height, numbers.rows);
    taps columns = find_some(across, target.width, numbers.columns);
    tap_run run = {NULL, across->tap_stride, columns.count};
    if (filter->how == FILTER_WEIGHTED) {
        across->weigh(across, (range){target.width, target.width + 1}, &columns, memory->exact);
        for (int64_t i = 0; i < columns.count; i++)
            memory->rounded[i] = (element)memory->exact[i];
        run.weights = memory->rounded;
    }
    wide_element total = padding_in(filter->how != FILTER_MAX);
    for (int64_t i = 0; i < rows.count && columns.count > 0; i++) {
        taps row = {rows.first + i * down->tap_stride, 1};
        double weight = 1;
        if (filter->how == FILTER_WEIGHTED)
            down->weigh(down, (range){target.height, target.height + 1}, &row, &weight);
        run.first = plane + row.first * across->sources + columns.first;
        total = merge_totals(filter->how, total, weight * filter_run(filter->how, run));
    }
    return total;
}

/* K runs over the grid of a target's taps, as large as that can be. */
static wide_element filter_split(const struct separable *filter, const struct work_item *item,
                                 int64_t plane, pair target) {
    int64_t area = filter->down.sources * filter->across.sources;
    const stored *x = (const stored *)item->inputs[0] + plane * area;
    wide_element total = padding_in(filter->how != FILTER_MAX);
    rectangle numbers;
    for (range k = item->k; take_rectangle(&k, filter->across.max_taps, &numbers);) {
        for (int64_t i = numbers.columns.first; i < numbers.columns.last; i += RUN) {
            rectangle some = {numbers.rows, {i, smaller(i + RUN, numbers.columns.last)}};
            total = merge_totals(filter->how, total,
                                 filter_taps(filter, x, target, some, (void *)item->scratch));
        }
    }
    return total;
}

static void store_result(const struct separable *filter, stored *to, pair target,
                         wide_element total) {
    if (filter->how == FILTER_MEAN)
        total /= (wide_element)pooling_divisor(&filter->down.pooling, target.height) *
                 (wide_element)pooling_divisor(&filter->across.pooling, target.width);
    store_first_stored(to, vec_splat(narrowed(total)), 1);
}

/* Writes a box's partial totals, or its results. Those come from item->partials if K was split. */
static void direct_item(const void *state, const struct work_item *item) {
    const wide_element *merged = item->partials;
    const box *outputs = &item->box;
    for (int64_t plane = outputs->images.first; plane < outputs->images.last; plane++) {
        for (int64_t row = outputs->rows.first; row < outputs->rows.last; row++) {
            int64_t index = (plane - outputs->images.first) * item->strides.images +
                            (row - outputs->rows.first) * item->strides.rows;
            for (int64_t i = outputs->columns.first; i < outputs->columns.last; i++, index++) {
                pair target = {row, i};
                wide_element total = merged ? *merged++ : filter_split(state, item, plane, target);
                if (item->is_final)
                    store_result(state, (stored *)item->output + index, target, total);
                else
                    ((wide_element *)(void *)item->output)[index] = total;
            }
        }
    }
}

DEFINE_MERGE(merge_splits, wide_element,
             merge_totals(((const struct separable *)state)->how, total, next))

double direct_target_ns(const struct separable *filter, int64_t k) {
    enum { LINE_ELEMENTS = 64 / sizeof(stored), MISS_NS = 5, ROW_NS = 8, TARGET_NS = 50 };
    const axis_map *down = &filter->down, *across = &filter->across;
    double columns = (double)smaller(k, across->max_taps), rows = (double)k / columns;
    double tap_ns = across->tap_stride == 1              ? 0.025 * ELEMENT_BYTES
                    : across->tap_stride < LINE_ELEMENTS ? 1
                                                         : MISS_NS;
    double weights_ns =
        filter->how == FILTER_WEIGHTED ? rows * down->weight_ns + columns * across->weight_ns : 0;
    return TARGET_NS + weights_ns + rows * (ROW_NS + columns * tap_ns);
}

static double box_ns(const void *state, const extents *size, int64_t k) {
    return 50 + (double)extents_volume(size) * direct_target_ns(state, k);
}

void plan_direct_filter(struct separable *filter, op_plan *plan) {
    const axis_map *down = &filter->down, *across = &filter->across;
    int64_t planes = td_tensor_count(&plan->results[0]) / (down->targets * across->targets);
    partition_spec grid = {.shape = {{planes, 1, 1, down->targets, across->targets}},
                           .k = down->max_taps * across->max_taps,
                           .k_align = smaller(across->max_taps, RUN),
                           .cost = box_ns};
    plan_split_k(FIRST_MEMBER(filter, split_k), plan, &grid,
                 (split_k_spec){direct_item, direct_item, merge_splits, sizeof(wide_element)});
}
