/* The vertical pass treats a row as plain bytes, whatever they stand for. The horizontal pass loads
 * each tap as four floats, which are a whole pixel, and a transposition then separates the
 * channels. So the order of the channels, a mirror image and a crop only change the tables. */
#include "kernels/resize/pixel_items.h"

#include "kernels/separable/sum_or_max.h"
#include "kernels/separable/tap_table.h"
#include "kernels/simd/bytes.h"
#include "kernels/simd/load_blocks.h"
#include "kernels/simd/nontemporal.h"

#include <stdlib.h>

enum {
    MAX_GROUPS = MAX_TARGETS / LANES,
    MAX_ENLARGING_TAPS = 8,
    UNROLLED = 4,
};

_Static_assert(BLOCK_LANES == PIXEL_BYTES, "a block of lanes holds one pixel");

/* A group of LANES pixels, with a vector for each of their bytes. */
typedef struct {
    vec planes[PIXEL_BYTES];
} pixel_group;

struct pixel_scratch {
    struct tap_table down, across;

    /* `across`, with the same number of taps for every target. The extra ones weigh nothing. */
    vec weights[MAX_WEIGHTS / LANES + FEW_TAPS]; /* for each group and tap */
    int32_t offsets[MAX_TARGETS];                /* of each target's first tap, in `floats` */
    int64_t tap_count;
    range span; /* the source columns that are read */

    vec floats[MAX_ROW_BYTES / LANES + 1];

    /* Two caches of source rows: as a reader gives them, and after the horizontal pass. */
    _Alignas(VECTOR_BYTES) uint8_t read[FEW_TAPS][MAX_ROW_BYTES + 2 * VECTOR_BYTES];
    pixel_group filtered[MAX_ENLARGING_TAPS][MAX_GROUPS];
    int64_t read_rows[FEW_TAPS], filtered_rows[MAX_ENLARGING_TAPS];
};

_Static_assert(sizeof(struct pixel_scratch) <= SCRATCH_BYTES, "the rows fit in scratch");

/* Where a row of one of a pixel's bytes goes. */
typedef struct {
    char *y; /* NULL if nowhere */
    element mean, std;
    bool is_nontemporal; /* then all stores of floats are whole, aligned vectors */
} plane_sink;

struct pixel_item {
    const struct pixel_resizer *resizer;
    struct pixel_scratch *memory;
    const void *const *inputs;
    const uint8_t *x; /* in row 0, the lowest byte that is read */
    int64_t bytes;    /* that are read of a row */
    int64_t channels; /* of a planar source */
    plane_sink sinks[PIXEL_BYTES];
};

/* Reading. */

/* Spare bytes repeat the last plane. */
static void read_planes(const struct pixel_item *item, int64_t row, int64_t next_row, uint8_t *to) {
    const struct pixel_resizer *resizer = item->resizer;
    int64_t count = length_of(item->memory->span), ahead = (next_row - row) * resizer->row_stride;
    const uint8_t *planes[PIXEL_BYTES];
    uint8_t padded[PIXEL_BYTES][LANES] = {0};
    for (int i = 0; i < PIXEL_BYTES; i++) {
        planes[i] = item->x + row * resizer->row_stride +
                    smaller(i, item->channels - 1) * resizer->channel_stride;
        if (count < LANES)
            planes[i] = memcpy(padded[i], planes[i], (size_t)count);
    }
    for (int64_t next = 0; next < count; next += LANES) {
        int64_t column = clamp(count - LANES, 0, next);
        byte_words pixels = {0};
        UNROLL
        for (int i = 0; i < PIXEL_BYTES; i++) {
            __builtin_prefetch(planes[i] + column + ahead);
            pixels |= (byte_words)mask_from_bytes(planes[i] + column) << (8 * i);
        }
        memcpy(to + column * PIXEL_BYTES, &pixels, sizeof pixels);
    }
}

/* It stays valid until a row is read that is max_taps further on. */
static const uint8_t *source_row(const struct pixel_item *item, int64_t row, int64_t next_row) {
    const struct pixel_resizer *resizer = item->resizer;
    struct pixel_scratch *memory = item->memory;
    if (is_read_in_place(resizer))
        return item->x + row * resizer->row_stride;
    int64_t place = row % resizer->down.max_taps;
    if (memory->read_rows[place] != row && resizer->is_planar)
        read_planes(item, row, next_row, memory->read[place]);
    else if (memory->read_rows[place] != row)
        resizer->read(resizer, &(struct pixel_run){item->inputs, row, next_row, memory->span},
                      memory->read[place]);
    memory->read_rows[place] = row;
    return memory->read[place];
}

/* The vertical pass, on bytes. */

struct byte_rows {
    const uint8_t *rows[FEW_TAPS];
    element weights[FEW_TAPS];
    int64_t tap_count;
    int64_t ahead; /* from each row to one that is worth prefetching, in bytes */
};

ALWAYS_INLINE void filter_byte_vectors(element *restrict to, const struct byte_rows *from,
                                       int64_t tap_count, int64_t i, int width) {
    vec totals[UNROLLED];
    for (int64_t tap = 0; tap < tap_count; tap++) {
        __builtin_prefetch(from->rows[tap] + i + from->ahead);
        UNROLL
        for (int64_t j = 0; j < width; j++) {
            vec values = vec_from_bytes(from->rows[tap] + i + j * LANES);
            totals[j] = tap == 0 ? first_tap(false, values, from->weights[0])
                                 : next_tap(false, totals[j], values, from->weights[tap]);
        }
    }
    UNROLL
    for (int64_t j = 0; j < width; j++)
        vec_store(to + i + j * LANES, totals[j]);
}

ALWAYS_INLINE void filter_bytes_as(element *to, const struct byte_rows *from, int64_t tap_count,
                                   int64_t count) {
    int64_t i = 0;
    for (; i + (int64_t)UNROLLED * LANES <= count; i += (int64_t)UNROLLED * LANES)
        filter_byte_vectors(to, from, tap_count, i, UNROLLED);
    for (; i < count; i += LANES)
        filter_byte_vectors(to, from, tap_count, smaller(i, count - LANES), 1);
}

static void filter_bytes(element *to, struct byte_rows *from, int64_t count) {
    uint8_t padded[FEW_TAPS][LANES];
    for (int64_t tap = 0; count < LANES && tap < from->tap_count; tap++)
        from->rows[tap] = memcpy(memset(padded[tap], 0, LANES), from->rows[tap], (size_t)count);
    count = larger(count, LANES);
    if (from->tap_count == 1)
        filter_bytes_as(to, from, 1, count);
    else if (from->tap_count == 2)
        filter_bytes_as(to, from, 2, count);
    else if (from->tap_count > 2)
        filter_bytes_as(to, from, from->tap_count, count);
}

/* The horizontal pass, on floats. */

#define SAME_IN_BLOCK(lane, number) ((lane) / BLOCK_LANES * BLOCK_LANES + (number))

ALWAYS_INLINE vec spread_in_blocks(vec v, int lane) {
    return lane == 0   ? SHUFFLE(v, v, SAME_IN_BLOCK, 0)
           : lane == 1 ? SHUFFLE(v, v, SAME_IN_BLOCK, 1)
           : lane == 2 ? SHUFFLE(v, v, SAME_IN_BLOCK, 2)
                       : SHUFFLE(v, v, SAME_IN_BLOCK, 3);
}

/* Block b of vector i has pixel 4b + i, which the transposition puts in lane 4b + i. */
ALWAYS_INLINE pixel_group filter_group(const struct pixel_scratch *memory, int64_t column,
                                       int64_t tap_count, int64_t pixel_stride) {
    const vec *weights = memory->weights + (uint64_t)column / LANES * (uint64_t)tap_count;
    pixel_group totals;
    UNROLL
    for (int i = 0; i < PIXEL_BYTES; i++) {
        const element *row = (const element *)memory->floats;
        const int32_t *offsets = memory->offsets + column + i;
        vec total = vec_load_blocks(row, offsets, BLOCK_LANES) * spread_in_blocks(weights[0], i);
        for (int64_t tap = 1; tap < tap_count; tap++)
            total = vec_fma(vec_load_blocks(row += pixel_stride, offsets, BLOCK_LANES),
                            spread_in_blocks(weights[tap], i), total);
        totals.planes[i] = total;
    }
    vec_transpose_blocks(totals.planes);
    return totals;
}

/* Writing. */

ALWAYS_INLINE void store_floats(const plane_sink *sink, int64_t column, vec values, int64_t count) {
    if (sink->is_nontemporal)
        vec_store_nontemporal((element *)sink->y + column, values);
    else
        vec_store_up_to((element *)sink->y + column, values, count);
}

ALWAYS_INLINE void store_group(const plane_sink *sinks, bool is_normalized, pixel_group pixels,
                               int64_t column, int64_t count) {
    UNROLL
    for (int i = 0; i < PIXEL_BYTES; i++) {
        if (!sinks[i].y)
            continue;
        if (is_normalized) {
            vec values = (vec_round_to_byte(pixels.planes[i]) - sinks[i].mean) / sinks[i].std;
            store_floats(&sinks[i], column, values, count);
        } else {
            vec_store_bytes((uint8_t *)sinks[i].y + column, pixels.planes[i], count);
        }
    }
}

ALWAYS_INLINE void filter_and_store_as(const struct pixel_item *item, int64_t tap_count,
                                       bool is_normalized) {
    const struct pixel_scratch *memory = item->memory;
    int64_t columns = memory->across.count, stride = item->resizer->pixel_stride;
    plane_sink sinks[PIXEL_BYTES];
    memcpy(sinks, item->sinks, sizeof sinks);
    for (int64_t i = 0; i < columns; i += LANES)
        store_group(sinks, is_normalized, filter_group(memory, i, tap_count, stride), i,
                    columns - i);
}

/* Inlined, its loops would lose their registers to those around them. */
__attribute__((noinline)) static void filter_and_store(const struct pixel_item *item) {
    int64_t tap_count = item->memory->tap_count;
    if (tap_count == 1)
        filter_and_store_as(item, 1, item->resizer->is_normalized);
    else if (tap_count == 2)
        filter_and_store_as(item, 2, item->resizer->is_normalized);
    else
        filter_and_store_as(item, tap_count, item->resizer->is_normalized);
}

/* A row of the result, in either order of the passes. `target` counts in the vertical table. */

static int64_t rows_to_next(const struct tap_table *down, int64_t target) {
    return down->found[smaller(target + 1, down->count - 1)].first - down->found[target].first;
}

static void down_then_across(const struct pixel_item *item, int64_t target) {
    const struct tap_table *down = &item->memory->down;
    int64_t first = down->first + down->found[target].first, ahead = rows_to_next(down, target);
    struct byte_rows from;
    from.tap_count = down->found[target].count;
    from.ahead = is_read_in_place(item->resizer) ? ahead * item->resizer->row_stride : 0;
    for (int64_t tap = 0; tap < from.tap_count; tap++) {
        from.rows[tap] = source_row(item, first + tap, first + tap + ahead);
        from.weights[tap] = (element)down->weights[target * down->map->max_taps + tap];
    }
    filter_bytes((element *)item->memory->floats, &from, item->bytes);
    filter_and_store(item);
}

static const pixel_group *filtered_row(const struct pixel_item *item, int64_t row) {
    struct pixel_scratch *memory = item->memory;
    int64_t place = row % item->resizer->down.max_taps, stride = item->resizer->pixel_stride;
    if (memory->filtered_rows[place] == row)
        return memory->filtered[place];
    memory->filtered_rows[place] = row;
    struct byte_rows from;
    from.rows[0] = source_row(item, row, row + 1);
    from.weights[0] = 1;
    from.tap_count = 1;
    from.ahead = is_read_in_place(item->resizer) ? item->resizer->row_stride : 0;
    filter_bytes((element *)memory->floats, &from, item->bytes);
    for (int64_t group = 0; group * LANES < memory->across.count; group++)
        memory->filtered[place][group] =
            memory->tap_count == 2 ? filter_group(memory, group * LANES, 2, stride)
                                   : filter_group(memory, group * LANES, memory->tap_count, stride);
    return memory->filtered[place];
}

static void across_then_down(const struct pixel_item *item, int64_t target) {
    const struct tap_table *down = &item->memory->down;
    const pixel_group *rows[MAX_ENLARGING_TAPS];
    element weights[MAX_ENLARGING_TAPS];
    int64_t tap_count = 0, columns = item->memory->across.count;
    do {
        rows[tap_count] = filtered_row(item, down->first + down->found[target].first + tap_count);
        weights[tap_count] = (element)down->weights[target * down->map->max_taps + tap_count];
    } while (++tap_count < down->found[target].count);

    for (int64_t column = 0; column < columns; column += LANES) {
        pixel_group totals;
        UNROLL
        for (int i = 0; i < PIXEL_BYTES; i++)
            totals.planes[i] = first_tap(false, rows[0][column / LANES].planes[i], weights[0]);
        for (int64_t tap = 1; tap < tap_count; tap++) {
            UNROLL
            for (int i = 0; i < PIXEL_BYTES; i++)
                totals.planes[i] = next_tap(false, totals.planes[i],
                                            rows[tap][column / LANES].planes[i], weights[tap]);
        }
        store_group(item->sinks, item->resizer->is_normalized, totals, column, columns - column);
    }
}

/* Items. */

/* A target with too few taps gets more on whichever side has room in the span. */
static void prepare_columns(const struct pixel_resizer *resizer, struct pixel_scratch *memory,
                            range columns) {
    struct tap_table *table = &memory->across;
    tap_table_fill(table, &resizer->across, columns, false);
    memory->span =
        (range){resizer->read ? table->first / 2 * 2 : table->first, table->first + table->span};
    int64_t count = 1, stride = resizer->pixel_stride;
    for (int64_t i = 0; i < table->count; i++)
        count = larger(count, table->found[i].count);
    memory->tap_count = count;
    int64_t lanes = round_up(table->count, LANES);
    int64_t origin = stride * (stride > 0 ? table->first - memory->span.first : 1 - table->span);
    memset(memory->weights, 0, (size_t)(lanes * count) * sizeof(element));
    for (int64_t i = 0; i < table->count; i++) {
        taps found = table->found[i];
        int64_t first = smaller(found.first, table->span - count);
        memory->offsets[i] = (int32_t)(origin + first * stride);
        element *weights = (element *)&memory->weights[i / LANES * count + found.first - first];
        for (int64_t tap = 0; tap < found.count; tap++)
            weights[tap * LANES + i % LANES] =
                (element)table->weights[i * table->map->max_taps + tap];
    }
    for (int64_t i = table->count; i < lanes; i++)
        memory->offsets[i] = memory->offsets[0];
}

static int64_t image_offset(const view *source, int64_t image) {
    int64_t offset = 0;
    for (int axis = source->tensor.rank - 4; axis >= 0; axis--) {
        offset += image % source->tensor.shape[axis] * source->strides[axis];
        image /= source->tensor.shape[axis];
    }
    return offset;
}

/* From the first channel of a pixel in place to its lowest byte. */
static int64_t lowest_channel(const struct pixel_resizer *resizer) {
    return smaller((resizer->partition.shape.channels - 1) * resizer->channel_stride, 0);
}

static void find_source(struct pixel_item *item, const box *outputs) {
    const struct pixel_resizer *resizer = item->resizer;
    range span = item->memory->span;
    item->bytes = length_of(span) * PIXEL_BYTES;
    item->channels = length_of(outputs->channels);
    if (resizer->read)
        return;
    item->x =
        (const uint8_t *)item->inputs[0] + image_offset(&resizer->source, outputs->images.first);
    if (resizer->is_planar) {
        item->x += outputs->channels.first * resizer->channel_stride + span.first;
        return;
    }
    int64_t stride = resizer->pixel_stride, channels = resizer->partition.shape.channels;
    item->x += (stride > 0 ? span.first : span.last - 1) * stride + lowest_channel(resizer);
    item->bytes =
        (length_of(span) - 1) * llabs(stride) + (channels - 1) * llabs(resizer->channel_stride) + 1;
}

/* Which of a pixel's bytes holds a channel. */
static int64_t byte_of(const struct pixel_resizer *resizer, const box *outputs, int64_t channel) {
    if (is_read_in_place(resizer))
        return channel * resizer->channel_stride - lowest_channel(resizer);
    return resizer->is_planar ? channel - outputs->channels.first : channel;
}

/* Points the sinks at the box's first row and column. */
static void find_sinks(struct pixel_item *item, const box *outputs, const struct work *work) {
    const struct pixel_resizer *resizer = item->resizer;
    const extents *shape = &resizer->partition.shape;
    int64_t index = partition_offset(&resizer->partition, outputs) - work->output_start;
    memset(item->sinks, 0, sizeof item->sinks);
    for (int64_t channel = outputs->channels.first; channel < outputs->channels.last; channel++) {
        plane_sink *sink = &item->sinks[byte_of(resizer, outputs, channel)];
        sink->y = (char *)work->output + index * result_bytes(resizer);
        if (resizer->is_normalized) {
            sink->mean = number_for_channel(resizer->scaling.mean, channel);
            sink->std = number_for_channel(resizer->scaling.std, channel);
            sink->is_nontemporal =
                resizer->is_nontemporal && (uintptr_t)sink->y % VECTOR_BYTES == 0;
        }
        index += shape->rows * shape->columns;
    }
}

static void advance_sinks(struct pixel_item *item, int64_t count) {
    for (plane_sink *sink = item->sinks; sink < item->sinks + PIXEL_BYTES; sink++) {
        if (sink->y)
            sink->y += count * result_bytes(item->resizer);
    }
}

/* Also advances the sinks past it. */
static void write_padding(struct pixel_item *item, int64_t count) {
    uint8_t value = item->resizer->pad_value;
    if (count == 0)
        return;
    for (const plane_sink *sink = item->sinks; sink < item->sinks + PIXEL_BYTES; sink++) {
        if (sink->y && item->resizer->is_normalized) {
            vec values = (vec_splat(value) - sink->mean) / sink->std;
            for (int64_t column = 0; column < count; column += LANES)
                store_floats(sink, column, values, count - column);
        } else if (sink->y) {
            memset(sink->y, value, (size_t)count);
        }
    }
    advance_sinks(item, count);
}

/* Those of an axis's outputs that are not padding, counted as the map's targets. */
static range targets_within(range outputs, int64_t before, const axis_map *map) {
    return overlap_of((range){outputs.first - before, outputs.last - before},
                      (range){0, map->targets});
}

static void run_box(struct pixel_item *item, const box *outputs, range rows, range columns) {
    const struct pixel_resizer *resizer = item->resizer;
    int64_t width = length_of(outputs->columns);
    int64_t left = columns.first + resizer->pads.left - outputs->columns.first;
    for (int64_t row = outputs->rows.first; row < outputs->rows.last; row++) {
        int64_t target = row - resizer->pads.top - rows.first;
        if (row > outputs->rows.first)
            advance_sinks(item, resizer->partition.shape.columns - width);
        if (target < 0 || target >= length_of(rows) || length_of(columns) == 0) {
            write_padding(item, width);
            continue;
        }
        write_padding(item, left);
        if (goes_across_first(&resizer->down))
            across_then_down(item, target);
        else
            down_then_across(item, target);
        advance_sinks(item, length_of(columns));
        write_padding(item, width - left - length_of(columns));
    }
}

void run_pixel_items(const void *state, const struct work *work) {
    const struct pixel_resizer *resizer = state;
    struct pixel_scratch *memory = work->scratch;
    struct pixel_item item = {resizer, memory, work->inputs};
    int64_t prepared = -1; /* the first column of the horizontal table */
    for (int64_t index = work->first; index < work->last; index++) {
        box outputs = partition_box(&resizer->partition, index);
        range rows = targets_within(outputs.rows, resizer->pads.top, &resizer->down);
        range columns = targets_within(outputs.columns, resizer->pads.left, &resizer->across);
        if (length_of(rows) > 0 && length_of(columns) > 0) {
            if (prepared != columns.first)
                prepare_columns(resizer, memory, columns);
            prepared = columns.first;
            tap_table_fill(&memory->down, &resizer->down, rows, false);
            memset(memory->read_rows, -1, sizeof memory->read_rows);
            memset(memory->filtered_rows, -1, sizeof memory->filtered_rows);
            find_source(&item, &outputs);
        }
        find_sinks(&item, &outputs, work);
        run_box(&item, &outputs, rows, columns);
    }
    if (resizer->is_nontemporal)
        finish_nontemporal_stores();
}
