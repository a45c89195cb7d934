#include "kernels/separable/stored.h"

#include "kernels/geometry/rectangles.h"
#include "kernels/separable/direct.h"

/* Sums are blocked: a block of taps is added up in vectors, and the blocks in a double. */
enum { BLOCK_ROWS = 64, BLOCK_COLUMNS = 2048, UNROLLED = 4 };

/* Planes share the work of finding a target's taps and weights, while they fit in the cache. */
enum { MAX_PLANES = 256, BATCH_BYTES = 128 << 10 };

typedef struct {
    int64_t row, column;
    taps down, across;
} target;

struct tap_block {
    target some; /* with the taps in this block */
    double row_weights[BLOCK_ROWS], exact_weights[BLOCK_COLUMNS];
    element column_weights[BLOCK_COLUMNS + LANES];
    element mean_scale;
};

#define TAP_AT(lane, from) (element)(from)[(lane)*tap_stride]

ALWAYS_INLINE vec load_taps(const stored *from, int64_t tap_stride) {
    return tap_stride == 1 ? load_stored(from) : (vec){EACH_LANE(TAP_AT, from)};
}

ALWAYS_INLINE vec load_last_taps(const stored *from, int64_t tap_stride, int64_t count,
                                 vec others) {
    if (tap_stride == 1)
        return vec_select(mask_first(count), load_first_stored(from, count), others);
    for (int64_t lane = 0; lane < count; lane++)
        others = vec_select((mask)(lane_numbers() == (lane_integer)lane),
                            vec_splat(from[lane * tap_stride]), others);
    return others;
}

ALWAYS_INLINE vec neutral(filter_kind how) {
    return vec_splat(padding_in(how != FILTER_MAX));
}

ALWAYS_INLINE vec merge_two(filter_kind how, vec a, vec b) {
    return sum_or_max(how != FILTER_MAX, a, b);
}

/* Takes in a vector of taps, from `column` of the block on. */
ALWAYS_INLINE vec add_taps(filter_kind how, const struct tap_block *block, vec total, vec values,
                           int64_t column) {
    return how == FILTER_WEIGHTED ? vec_fma(values, vec_load(block->column_weights + column), total)
                                  : next_tap(how == FILTER_MAX, total, values, block->mean_scale);
}

ALWAYS_INLINE vec filter_row(filter_kind how, const struct tap_block *block, const stored *x,
                             int64_t tap_stride) {
    vec total = neutral(how);
    int64_t i = 0, count = block->some.across.count;
    if (count >= (int64_t)UNROLLED * LANES) {
        vec totals[UNROLLED] = {total, total, total, total};
        for (; i + (int64_t)UNROLLED * LANES <= count; i += (int64_t)UNROLLED * LANES) {
            UNROLL
            for (int64_t j = 0; j < UNROLLED; j++)
                totals[j] = add_taps(how, block, totals[j],
                                     load_taps(x + (i + j * LANES) * tap_stride, tap_stride),
                                     i + j * LANES);
        }
        total = merge_two(how, merge_two(how, totals[0], totals[1]),
                          merge_two(how, totals[2], totals[3]));
    }
    for (; i + LANES <= count; i += LANES)
        total = add_taps(how, block, total, load_taps(x + i * tap_stride, tap_stride), i);
    if (i == count)
        return total;
    vec last = load_last_taps(x + i * tap_stride, tap_stride, count - i, neutral(how));
    return add_taps(how, block, total, last, i);
}

static inline double merge_totals(filter_kind how, double a, double b) {
    if (how != FILTER_MAX)
        return a + b;
    return isnan(a) || a > b ? a : b;
}

ALWAYS_INLINE void filter_block_as(filter_kind how, int64_t tap_stride,
                                   const struct separable *filter, const struct tap_block *block,
                                   const stored *x, int64_t planes, double *restrict totals) {
    int64_t width = filter->across.sources, area = filter->down.sources * width;
    taps down = block->some.down;
    x += block->some.across.first;
    for (int64_t plane = 0; plane < planes; plane++) {
        vec total = neutral(how);
        for (int64_t i = 0; i < down.count; i++) {
            int64_t row = down.first + i * filter->down.tap_stride;
            vec filtered = filter_row(how, block, x + plane * area + row * width, tap_stride);
            total = how == FILTER_WEIGHTED
                        ? vec_fma(filtered, vec_splat((element)block->row_weights[i]), total)
                        : merge_two(how, total, filtered);
        }
        totals[plane] = merge_totals(how, totals[plane],
                                     how == FILTER_MAX ? max_of_lanes(total) : vec_sum(total));
    }
}

static void filter_block(const struct separable *filter, const struct tap_block *block,
                         const stored *x, int64_t planes, double *totals) {
    if (filter->across.tap_stride != 1)
        filter_block_as(filter->how, filter->across.tap_stride, filter, block, x, planes, totals);
    else if (filter->how == FILTER_MAX)
        filter_block_as(FILTER_MAX, 1, filter, block, x, planes, totals);
    else if (filter->how == FILTER_MEAN)
        filter_block_as(FILTER_MEAN, 1, filter, block, x, planes, totals);
    else
        filter_block_as(FILTER_WEIGHTED, 1, filter, block, x, planes, totals);
}

static void weigh(const axis_map *map, int64_t index, taps some, double *weights) {
    map->weigh(map, (range){index, index + 1}, &some, weights);
}

static void weigh_columns(const struct separable *filter, struct tap_block *block) {
    int64_t count = block->some.across.count;
    weigh(&filter->across, block->some.column, block->some.across, block->exact_weights);
    for (int64_t i = 0; i < count; i++)
        block->column_weights[i] = (element)block->exact_weights[i];
    vec_store(block->column_weights + count, vec_splat(0));
}

/* Those of the taps that have these numbers. */
static taps some_of(const axis_map *map, taps all, range numbers) {
    numbers = overlap_of(numbers, (range){0, all.count});
    return (taps){all.first + numbers.first * map->tap_stride, length_of(numbers)};
}

static void clear_totals(const struct separable *filter, double *totals, int64_t planes) {
    for (int64_t plane = 0; plane < planes; plane++)
        totals[plane] = padding_in(filter->how != FILTER_MAX);
}

/* Merges a target's taps into a total for each of some planes. */
static void filter_target(const struct separable *filter, target whole, const stored *x,
                          int64_t planes, double *totals, struct tap_block *block) {
    block->some = whole;
    block->mean_scale = (element)mean_scale(filter);
    /* Without weights to share between rows, memory is best read in order. */
    bool weighted = filter->how == FILTER_WEIGHTED;
    int64_t band = weighted                             ? whole.down.count
                   : whole.across.count > BLOCK_COLUMNS ? 1
                                                        : BLOCK_ROWS;
    for (int64_t top = 0; top < whole.down.count; top += band) {
        int64_t bottom = smaller(top + band, whole.down.count);
        for (int64_t j = 0; j < whole.across.count; j += BLOCK_COLUMNS) {
            block->some.across =
                some_of(&filter->across, whole.across, (range){j, j + BLOCK_COLUMNS});
            if (weighted)
                weigh_columns(filter, block);
            for (int64_t i = top; i < bottom; i += BLOCK_ROWS) {
                block->some.down =
                    some_of(&filter->down, whole.down, (range){i, smaller(i + BLOCK_ROWS, bottom)});
                if (weighted)
                    weigh(&filter->down, whole.row, block->some.down, block->row_weights);
                filter_block(filter, block, x, planes, totals);
            }
        }
    }
}

static target target_at(const struct separable *filter, int64_t row, int64_t column) {
    target found = {row, column};
    filter->down.find(&filter->down, (range){row, row + 1}, &found.down);
    filter->across.find(&filter->across, (range){column, column + 1}, &found.across);
    return found;
}

/* What a target's total is divided by. An empty window's mean is 0. */
static double divisor_of(const struct separable *filter, int64_t row, int64_t column) {
    if (filter->how != FILTER_MEAN)
        return 1;
    return mean_scale(filter) * (double)larger(pooling_divisor(&filter->down.pooling, row), 1) *
           (double)larger(pooling_divisor(&filter->across.pooling, column), 1);
}

static inline void store_total(stored *to, double total) {
    store_first_stored(to, vec_splat((element)total), 1);
}

static void direct_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    int64_t area = filter->down.sources * filter->across.sources;
    int64_t outputs = tile->rows * tile->columns;
    int64_t batch =
        outputs == 1 ? MAX_PLANES : clamp(BATCH_BYTES / ELEMENT_BYTES / area, 1, MAX_PLANES);
    double totals[MAX_PLANES];
    for (int64_t first = 0; first < tile->planes; first += batch) {
        int64_t planes = smaller(batch, tile->planes - first);
        const stored *x = (const stored *)tile->sources[0] + first * area;
        stored *y = (stored *)tile->output + first * outputs;
        for (int64_t row = tile->row; row < tile->row + tile->rows; row++) {
            for (int64_t column = tile->column; column < tile->column + tile->columns; column++) {
                clear_totals(filter, totals, planes);
                filter_target(filter, target_at(filter, row, column), x, planes, totals,
                              tile->scratch);
                double divisor = divisor_of(filter, row, column);
                for (int64_t plane = 0; plane < planes; plane++)
                    store_total(y + plane * outputs, totals[plane] / divisor);
                y++;
            }
        }
    }
}

/* K runs over the grid of a target's taps, as large as that can be. */
static double total_of_split(const struct separable *filter, const struct work_item *item,
                             int64_t plane, target whole) {
    int64_t area = filter->down.sources * filter->across.sources;
    const stored *x = (const stored *)item->inputs[0] + plane * area;
    double total;
    clear_totals(filter, &total, 1);
    rectangle numbers;
    for (range k = item->k; take_rectangle(&k, filter->across.max_taps, &numbers);) {
        target some = {whole.row, whole.column, some_of(&filter->down, whole.down, numbers.rows),
                       some_of(&filter->across, whole.across, numbers.columns)};
        filter_target(filter, some, x, 1, &total, (struct tap_block *)item->scratch);
    }
    return total;
}

/* Writes a box's partial totals, or its results. Those come from item->partials if K was split. */
static void direct_item(const void *state, const struct work_item *item) {
    const struct separable *filter = state;
    const double *merged = item->partials;
    const box *outputs = &item->box;
    for (int64_t plane = outputs->images.first; plane < outputs->images.last; plane++) {
        for (int64_t row = outputs->rows.first; row < outputs->rows.last; row++) {
            int64_t index = (plane - outputs->images.first) * item->strides.images +
                            (row - outputs->rows.first) * item->strides.rows;
            for (int64_t i = outputs->columns.first; i < outputs->columns.last; i++, index++) {
                double total = merged
                                   ? *merged++
                                   : total_of_split(filter, item, plane, target_at(filter, row, i));
                if (item->is_final)
                    store_total((stored *)item->output + index, total / divisor_of(filter, row, i));
                else
                    ((double *)(void *)item->output)[index] = total;
            }
        }
    }
}

static void merge_splits(const void *state, void *to, const struct partials *partials) {
    const struct separable *filter = state;
    const double *totals = partials->first;
    for (int64_t i = 0; i < partials->count; i++) {
        double total = totals[i];
        for (int64_t split = 1; split < partials->splits; split++)
            total = merge_totals(filter->how, total, totals[split * partials->stride + i]);
        ((double *)to)[i] = total;
    }
}

/* The time for `k` of a target's taps. Taps that are a cache line apart or more each cost a miss.
 */
static double taps_ns(const struct separable *filter, int64_t k) {
    enum { LINE_ELEMENTS = 64 / sizeof(stored), MISS_NS = 5 };
    const axis_map *down = &filter->down, *across = &filter->across;
    double columns = (double)smaller(k, across->max_taps), rows = (double)k / columns;
    double tap_ns = across->tap_stride == 1              ? 0.025 * ELEMENT_BYTES
                    : across->tap_stride < LINE_ELEMENTS ? 0.4
                                                         : MISS_NS;
    bool rows_are_far = across->sources > 4L * LINE_ELEMENTS || down->tap_stride > 1;
    double row_ns = rows_are_far && rows > BLOCK_ROWS ? MISS_NS : 1.5;
    double weights_ns =
        filter->how == FILTER_WEIGHTED ? rows * down->weight_ns + columns * across->weight_ns : 0;
    return weights_ns + rows * (row_ns + columns * tap_ns);
}

double direct_element_ns(const struct separable *filter) {
    bool shared = filter->down.targets * filter->across.targets < MAX_PLANES;
    return (shared ? 4 : 30) + taps_ns(filter, filter->down.max_taps * filter->across.max_taps);
}

static double box_ns(const void *state, const extents *size, int64_t k) {
    return 50 + (double)extents_volume(size) * (50 + taps_ns(state, k));
}

/* Targets are also split if there are too few of them to keep every thread busy. */
void plan_direct_filter(struct separable *filter, op_plan *plan) {
    enum { MAX_TARGET_NS = 1000000, LONG_TARGET_NS = 20000, FEW_TARGETS = 64 };
    const axis_map *down = &filter->down, *across = &filter->across;
    int64_t area = down->targets * across->targets;
    int64_t planes = td_tensor_count(&plan->results[0]) / area;
    bool are_few = (plan->batch_invariant ? area : planes * area) < FEW_TARGETS;
    double element_ns = direct_element_ns(filter);
    if (element_ns <= (are_few ? LONG_TARGET_NS : MAX_TARGET_NS)) {
        plan_tiles(plan, (tiling){direct_tile, element_ns, .sources = {filter->source},
                                  .rows = down->targets, .columns = across->targets});
        return;
    }
    partition_spec grid = {.shape = {{planes, 1, 1, down->targets, across->targets}},
                           .k = down->max_taps * across->max_taps,
                           .k_align = smaller(across->max_taps, BLOCK_COLUMNS),
                           .cost = box_ns};
    plan_split_k(&filter->split_k, plan, &grid,
                 (split_k_spec){direct_item, direct_item, merge_splits, sizeof(double)});
}
