/* A filter, one target element at a time, with vectors along its rows of taps. That suits wide
 * windows that hardly overlap, and needs no memory however large they are. */
#include "kernels/separable/stored.h"

/* Sums are blocked: a block of taps is added up in vectors, and the blocks in a double. */
enum { BLOCK_ROWS = 64, BLOCK_COLUMNS = 2048, UNROLLED = 4 };

/* Planes share the work of finding an element's taps and weights, while they fit in the cache. */
enum { MAX_PLANES = 256, BATCH_BYTES = 128 << 10 };

typedef struct {
    int64_t row, column; /* the target */
    taps down, across;
} target;

typedef struct {
    target some; /* the taps in this block */
    double row_weights[BLOCK_ROWS], exact_weights[BLOCK_COLUMNS];
    element column_weights[BLOCK_COLUMNS + LANES];
} block;

#define STEPS_FROM(lane, from) (element)(from)[(lane)*tap_stride]

ALWAYS_INLINE vec load_taps(const stored *from, int64_t tap_stride) {
    return tap_stride == 1 ? load_stored(from) : (vec){EACH_LANE(STEPS_FROM, from)};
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

ALWAYS_INLINE vec blend_nothing(filter_kind how) {
    return vec_splat(how == FILTER_MAX ? LOWEST : 0);
}

ALWAYS_INLINE vec blend_two(filter_kind how, vec a, vec b) {
    return sum_or_max(how != FILTER_MAX, a, b);
}

ALWAYS_INLINE vec blend_taps(filter_kind how, vec total, vec values, const element *weights) {
    return how == FILTER_WEIGHTED ? vec_fma(values, vec_load(weights), total)
                                  : blend_two(how, total, values);
}

ALWAYS_INLINE vec filter_row(filter_kind how, const stored *x, int64_t tap_stride, int64_t count,
                             const element *weights) {
    vec total = blend_nothing(how);
    int64_t i = 0;
    if (count >= (int64_t)UNROLLED * LANES) {
        vec totals[UNROLLED] = {total, total, total, total};
        for (; i + (int64_t)UNROLLED * LANES <= count; i += (int64_t)UNROLLED * LANES) {
            UNROLL
            for (int64_t j = 0; j < UNROLLED; j++)
                totals[j] = blend_taps(how, totals[j],
                                       load_taps(x + (i + j * LANES) * tap_stride, tap_stride),
                                       weights + i + j * LANES);
        }
        total = blend_two(how, blend_two(how, totals[0], totals[1]),
                          blend_two(how, totals[2], totals[3]));
    }
    for (; i + LANES <= count; i += LANES)
        total = blend_taps(how, total, load_taps(x + i * tap_stride, tap_stride), weights + i);
    if (i == count)
        return total;
    vec last = load_last_taps(x + i * tap_stride, tap_stride, count - i, blend_nothing(how));
    return blend_taps(how, total, last, weights + i);
}

static inline double blend_totals(filter_kind how, double a, double b) {
    if (how != FILTER_MAX)
        return a + b;
    return isnan(a) || a > b ? a : b;
}

ALWAYS_INLINE void blend_block_as(filter_kind how, int64_t tap_stride,
                                  const struct separable *filter, const block *part,
                                  const stored *x, int64_t planes, double *restrict totals) {
    int64_t width = filter->across.sources, plane_elements = filter->down.sources * width;
    taps down = part->some.down, across = part->some.across;
    for (int64_t plane = 0; plane < planes; plane++) {
        vec total = blend_nothing(how);
        for (int64_t i = 0; i < down.count; i++) {
            int64_t row = down.first + i * filter->down.tap_stride;
            vec filtered = filter_row(how, x + plane * plane_elements + row * width + across.first,
                                      tap_stride, across.count, part->column_weights);
            total = how == FILTER_WEIGHTED
                        ? vec_fma(filtered, vec_splat((element)part->row_weights[i]), total)
                        : blend_two(how, total, filtered);
        }
        totals[plane] = blend_totals(how, totals[plane],
                                     how == FILTER_MAX ? max_of_lanes(total) : vec_sum(total));
    }
}

static void blend_block(const struct separable *filter, const block *part, const stored *x,
                        int64_t planes, double *totals) {
    if (filter->across.tap_stride != 1)
        blend_block_as(filter->how, filter->across.tap_stride, filter, part, x, planes, totals);
    else if (filter->how == FILTER_MAX)
        blend_block_as(FILTER_MAX, 1, filter, part, x, planes, totals);
    else if (filter->how == FILTER_MEAN)
        blend_block_as(FILTER_MEAN, 1, filter, part, x, planes, totals);
    else
        blend_block_as(FILTER_WEIGHTED, 1, filter, part, x, planes, totals);
}

static void weigh(const axis_map *map, int64_t index, taps some, double *weights) {
    map->weigh(map, (range){index, index + 1}, &some, weights);
}

static void weigh_columns(const struct separable *filter, block *part) {
    int64_t count = part->some.across.count;
    weigh(&filter->across, part->some.column, part->some.across, part->exact_weights);
    for (int64_t i = 0; i < count; i++)
        part->column_weights[i] = (element)part->exact_weights[i];
    vec_store(part->column_weights + count, vec_splat(0));
}

static taps some_of(const axis_map *map, taps all, int64_t first, int64_t last) {
    return (taps){all.first + first * map->tap_stride, last - first};
}

/* What all the taps of a mean weigh. */
static double weight_in_mean(const struct separable *filter, target cell) {
    double down, across;
    weigh(&filter->down, cell.row, (taps){cell.down.first, 1}, &down);
    weigh(&filter->across, cell.column, (taps){cell.across.first, 1}, &across);
    return down * across;
}

/* Writes the blend of an element's taps, for each of some planes. */
static void blend_cell(const struct separable *filter, target cell, const stored *x, int64_t planes,
                       double *totals, block *part) {
    for (int64_t plane = 0; plane < planes; plane++)
        totals[plane] = blend_nothing(filter->how)[0];
    part->some = cell;
    /* Without weights to share between rows, memory is best read in order. */
    bool weighted = filter->how == FILTER_WEIGHTED;
    int64_t band = weighted ? cell.down.count : cell.across.count > BLOCK_COLUMNS ? 1 : BLOCK_ROWS;
    for (int64_t top = 0; top < cell.down.count; top += band) {
        int64_t bottom = smaller(top + band, cell.down.count);
        for (int64_t j = 0; j < cell.across.count; j += BLOCK_COLUMNS) {
            part->some.across = some_of(&filter->across, cell.across, j,
                                        smaller(j + BLOCK_COLUMNS, cell.across.count));
            if (weighted)
                weigh_columns(filter, part);
            for (int64_t i = top; i < bottom; i += BLOCK_ROWS) {
                part->some.down =
                    some_of(&filter->down, cell.down, i, smaller(i + BLOCK_ROWS, bottom));
                if (weighted)
                    weigh(&filter->down, cell.row, part->some.down, part->row_weights);
                blend_block(filter, part, x, planes, totals);
            }
        }
    }
    if (filter->how == FILTER_MEAN) {
        double share = weight_in_mean(filter, cell);
        for (int64_t plane = 0; plane < planes; plane++)
            totals[plane] *= share;
    }
}

static target target_at(const struct separable *filter, int64_t row, int64_t column) {
    target cell = {row, column};
    filter->down.find(&filter->down, (range){row, row + 1}, &cell.down);
    filter->across.find(&filter->across, (range){column, column + 1}, &cell.across);
    return cell;
}

static inline void store_total(stored *to, double total) {
    store_first_stored(to, vec_splat((element)total), 1);
}

void direct_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    int64_t plane_elements = filter->down.sources * filter->across.sources;
    int64_t values = tile->rows * tile->columns;
    int64_t batch = values == 1
                        ? MAX_PLANES
                        : clamp(BATCH_BYTES / ELEMENT_BYTES / plane_elements, 1, MAX_PLANES);
    double totals[MAX_PLANES];
    for (int64_t first = 0; first < tile->planes; first += batch) {
        int64_t planes = smaller(batch, tile->planes - first);
        const stored *x = (const stored *)tile->sources[0] + first * plane_elements;
        stored *y = (stored *)tile->output + first * values;
        for (int64_t row = tile->row; row < tile->row + tile->rows; row++) {
            for (int64_t i = 0; i < tile->columns; i++, y++) {
                target cell = target_at(filter, row, tile->column + i);
                blend_cell(filter, cell, x, planes, totals, tile->scratch);
                for (int64_t plane = 0; plane < planes; plane++)
                    store_total(y + plane * values, totals[plane]);
            }
        }
    }
}

void direct_pieces(const void *state, const struct work *work) {
    const struct separable *filter = state;
    const axis_map *down = &filter->down, *across = &filter->across;
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t index = item / filter->cut.count, row = index / across->targets;
        target cell = target_at(filter, row % down->targets, index % across->targets);
        piece some = piece_at(&filter->cut, item % filter->cut.count,
                              (pair){cell.down.count, cell.across.count});
        cell.down = some_of(down, cell.down, some.rows.first, some.rows.last);
        cell.across = some_of(across, cell.across, some.columns.first, some.columns.last);
        const stored *x = work->inputs[0];
        blend_cell(filter, cell, x + row / down->targets * down->sources * across->sources, 1,
                   (double *)work->workspace + item, work->scratch);
    }
}

void join_pieces_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    const double *totals = (const double *)tile->workspace + tile->start * filter->cut.count;
    for (int64_t i = 0; i < tile->count; i++) {
        double total = *totals++;
        for (int64_t number = 1; number < filter->cut.count; number++)
            total = blend_totals(filter->how, total, *totals++);
        store_total((stored *)tile->output + i, total);
    }
}

double direct_element_ns(const struct separable *filter) {
    double rows = (double)filter->down.max_taps, columns = (double)filter->across.max_taps;
    double tap_ns = filter->across.tap_stride == 1 ? 0.025 * ELEMENT_BYTES : 0.4;
    double weights_ns = filter->how == FILTER_WEIGHTED ? 1.5 * (rows + columns) : 0;
    bool shared = filter->down.targets * filter->across.targets < MAX_PLANES;
    return (shared ? 4 : 30) + weights_ns + rows * (1.5 + columns * tap_ns);
}
