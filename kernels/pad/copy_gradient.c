/* A run down and a run across make a rectangle, whose elements all have the same grid of addends.
 * A large grid is summed as a tree: each level is a phase that sums chunks of it into a smaller
 * one. The partitioner does not cut this work: its split-K would keep partial sums of the whole
 * result, where only the edges and corners are long. */
#include "kernels/pad/copy_gradient.h"

#include "kernels/simd/interleave.h"

enum { MAX_LEVELS = 4, ITEM_ADDENDS = 1 << 16 };
static const double ADDEND_NS = 0.04 * ELEMENT_BYTES;

/* Its addends start at `offset` in the gradient, or in the workspace after a level of the tree. */
typedef struct {
    range rows, columns;
    block_sums sums;
    int64_t offset;
} rectangle;

static int rectangle_count(const struct copy_gradient *op) {
    return op->down.count * op->across.count;
}

static rectangle rectangle_at(const struct copy_gradient *op, int index) {
    const copied_run *down = &op->down.runs[index / op->across.count];
    const copied_run *across = &op->across.runs[index % op->across.count];
    pair size = plane_size(&op->grad);
    block_sums sums = {{NULL, size.height * size.width, down->stride * size.width, across->stride},
                       {down->copies.count, down->copies.stride * size.width},
                       across->copies};
    return (rectangle){down->indices, across->indices, sums,
                       down->source * size.width + across->source};
}

static bool is_long(const rectangle *part) {
    return part->sums.down.count > MAX_ADDENDS || part->sums.across.count > MAX_ADDENDS;
}

/* The rectangle after one level, as [planes, chunks down, chunks across, rows, columns]. Its size
 * is added to `used`, the elements taken of the workspace. */
static rectangle shortened(const struct copy_gradient *op, const rectangle *part, int64_t *used) {
    int64_t columns = length_of(part->columns), area = length_of(part->rows) * columns;
    addends across = {divide_up(part->sums.across.count, MAX_ADDENDS), area};
    addends down = {divide_up(part->sums.down.count, MAX_ADDENDS), across.count * area};
    block_source first = {NULL, down.count * down.stride, columns, 1};
    rectangle result = {part->rows, part->columns, {first, down, across}, *used};
    *used += td_axes_count(&op->grad, 0, op->grad.rank - 2) * first.plane_stride;
    return result;
}

/* The sums of a rectangle from one of its elements on. */
static block_sums sums_at(const rectangle *part, const element *base, int64_t plane, pair start) {
    block_sums sums = part->sums;
    sums.first.data = base + part->offset + plane * sums.first.plane_stride +
                      start.height * sums.first.row_stride + start.width * sums.first.column_stride;
    return sums;
}

/* Keeps one chunk of the addends, and returns how far in it starts. */
static int64_t keep_chunk(addends *all, int64_t chunk) {
    all->count = smaller(all->count - chunk * MAX_ADDENDS, MAX_ADDENDS);
    return chunk * MAX_ADDENDS * all->stride;
}

/* Writes the elements `wanted` of what `from` is shortened to. */
static void sum_chunks(const rectangle *from, const element *base, const rectangle *to,
                       element *workspace, range wanted) {
    int64_t columns = length_of(to->columns);
    for (int64_t at = wanted.first, count; at < wanted.last; at += count) {
        int64_t within = at % to->sums.first.plane_stride, place = at % to->sums.across.stride;
        int64_t chunk = within / to->sums.across.stride;
        block_sums sums = sums_at(from, base, at / to->sums.first.plane_stride,
                                  (pair){place / columns, place % columns});
        sums.first.data += keep_chunk(&sums.down, chunk / to->sums.across.count) +
                           keep_chunk(&sums.across, chunk % to->sums.across.count);
        count = smaller(columns - place % columns, wanted.last - at);
        sum_block((block_target){workspace + to->offset + at}, sums, (extent){1, 1, count}, false);
    }
}

/* Does the items that `work` has; it has none, and no inputs, while planning. Returns how many its
 * level has in all. */
static int64_t run_level(const struct copy_gradient *op, const struct work *work, int64_t *used) {
    int64_t items = 0;
    *used = 0;
    for (int index = 0; index < rectangle_count(op); index++) {
        rectangle from = rectangle_at(op, index), to;
        for (int level = 0; is_long(&from); level++, from = to) {
            to = shortened(op, &from, used);
            if (level != work->phase)
                continue;
            int64_t count = *used - to.offset;
            int64_t each = ITEM_ADDENDS / smaller(from.sums.down.count, MAX_ADDENDS) /
                           smaller(from.sums.across.count, MAX_ADDENDS);
            range wanted = {larger(work->first - items, 0) * each,
                            smaller((work->last - items) * each, count)};
            if (work->inputs && wanted.first < wanted.last)
                sum_chunks(&from, level == 0 ? work->inputs[0] : work->workspace, &to,
                           work->workspace, wanted);
            items += divide_up(count, each);
        }
    }
    return items;
}

/* The levels are the plan's first phases. */
static void level_phase(const void *state, const struct work *work) {
    run_level(state, work, &(int64_t){0});
}

static range clipped(range indices, int64_t first, int64_t count) {
    return overlap_of(indices, (range){first, first + count});
}

static bool covers(const struct copied_axis *axis, int64_t first, int64_t count) {
    return axis->count > 0 && length_of(clipped(axis->runs[0].indices, first, count)) == count;
}

/* Whether the runs across are one plain copy, and borders with few enough addends to be listed. */
static bool has_narrow_borders(const struct copy_gradient *op) {
    const copied_run *runs = op->across.runs;
    int64_t count = 0;
    for (int i = 1; i < op->across.count; i++)
        count += length_of(runs[i].indices) * runs[i].copies.count;
    for (int i = 0; i < op->down.count; i++) {
        if (op->down.runs[i].copies.count > MAX_BORDER_ADDENDS)
            return false;
    }
    return count > 0 && count <= MAX_BORDER_ADDENDS && runs[0].stride == 1 &&
           runs[0].copies.count == 1 && length_of(runs[0].indices) > NARROW_ROW;
}

/* Lists the border addends that go to `columns` of the first run. */
static void list_border_addends(const struct copied_axis *across, range columns,
                                struct border_addends *found) {
    const copied_run *runs = across->runs;
    int64_t origin = runs[0].source + columns.first - runs[0].indices.first;
    found->count = 0;
    for (const copied_run *run = runs + 1; run < runs + across->count; run++) {
        range indices = overlap_of(run->indices, columns);
        for (int64_t place = indices.first; place < indices.last; place++) {
            int64_t source = run->source + (place - run->indices.first) * run->stride - origin;
            for (int64_t i = 0; i < run->copies.count; i++)
                found->items[found->count++] =
                    (border_addend){place - columns.first, source + i * run->copies.stride};
        }
    }
}

/* If `extra` is given, it stands for every run across but the first. */
static void sum_band(const struct copy_gradient *op, const struct tile *whole, const band *at,
                     const struct border_addends *extra) {
    if (!covers(&op->down, at->row, at->size.rows) ||
        !covers(&op->across, at->column, at->size.columns))
        clear_block(at->output, at->size);
    int64_t used = 0;
    for (int index = 0; index < rectangle_count(op); index += extra ? op->across.count : 1) {
        rectangle part = rectangle_at(op, index);
        const element *base = is_long(&part) ? whole->workspace : whole->sources[0];
        int64_t plane = at->plane + (is_long(&part) ? whole->plane : 0);
        while (is_long(&part))
            part = shortened(op, &part, &used);
        range rows = clipped(part.rows, at->row, at->size.rows);
        range columns = clipped(part.columns, at->column, at->size.columns);
        if (length_of(rows) == 0 || length_of(columns) == 0)
            continue;
        pair start = {rows.first - part.rows.first, columns.first - part.columns.first};
        block_target to = target_at(at->output, rows.first - at->row, columns.first - at->column);
        block_sums sums = sums_at(&part, base, plane, start);
        extent size = {at->size.planes, length_of(rows), length_of(columns)};
        if (extra)
            sum_block_with_borders(to, sums, size, index > 0, extra);
        else
            sum_block(to, sums, size, index > 0);
    }
}

static void sum_tile(const void *state, const struct tile *tile) {
    const struct copy_gradient *op = state;
    struct border_addends extra;
    bool few = has_narrow_borders(op);
    if (few)
        list_border_addends(
            &op->across, clipped(op->across.runs[0].indices, tile->column, tile->columns), &extra);
    for (band at = {0}; next_band(tile, few ? 8 * BAND_ELEMENTS : BAND_ELEMENTS, &at);)
        sum_band(op, tile, &at, few ? &extra : NULL);
}

/* Small planes with borders have too many rectangles for their size. They are interleaved, and each
 * pixel of the gradient is added to the one that it is a copy of. */

struct small_planes_scratch {
    vec grad[SMALL_PLANE], sums[SMALL_PLANE + LANES];
    int64_t rows[SMALL_PLANE], columns[SMALL_PLANE];
};

/* Writes the index that each of `count` is a copy of, or -1. */
static void list_originals(int64_t *to, int64_t count, const struct copied_axis *axis) {
    memset(to, -1, (size_t)count * sizeof *to);
    for (const copied_run *run = axis->runs; run < axis->runs + axis->count; run++) {
        for (int64_t i = 0; i < length_of(run->indices); i++) {
            for (int64_t copy = 0; copy < run->copies.count; copy++)
                to[run->source + i * run->stride + copy * run->copies.stride] =
                    run->indices.first + i;
        }
    }
}

static void small_planes_tile(const void *state, const struct tile *tile) {
    const struct copy_gradient *op = state;
    struct small_planes_scratch *memory = tile->scratch;
    pair size = plane_size(&op->grad);
    int64_t area = size.height * size.width, count = tile->rows * tile->columns;
    list_originals(memory->rows, size.height, &op->down);
    list_originals(memory->columns, size.width, &op->across);
    uint16_t targets[SMALL_PLANE]; /* in the tile's part of a plane, or else just past it */
    for (int64_t i = 0; i < area; i++) {
        int64_t row = memory->rows[i / size.width] - tile->row;
        int64_t column = memory->columns[i % size.width] - tile->column;
        bool is_inside = row >= 0 && row < tile->rows && column >= 0 && column < tile->columns;
        targets[i] = (uint16_t)(is_inside ? row * tile->columns + column : count);
    }
    for (int64_t plane = 0; plane < tile->planes; plane += LANES) {
        element *grad = (element *)tile->sources[0] + plane * area;
        element *y = (element *)tile->output + plane * count;
        interleave_planes(memory->grad, 1, &(plane_runs){grad, area, tile->planes - plane, area});
        memset(memory->sums, 0, (size_t)(count + 1) * sizeof(vec));
        for (int64_t i = 0; i < area; i++)
            memory->sums[targets[i]] = vec_plain_nan(memory->sums[targets[i]] + memory->grad[i]);
        deinterleave_planes(&(plane_runs){y, count, tile->planes - plane, count}, memory->sums, 1);
    }
}

static bool try_interleaved_sums(const struct copy_gradient *op, pair size, op_plan *plan) {
    pair padded = plane_size(&op->grad);
    int64_t area = padded.height * padded.width, count = size.height * size.width;
    if (rectangle_count(op) <= 1 || larger(area, count) > SMALL_PLANE)
        return false;
    int64_t pixels = area + count + LANES;
    double element_ns = 0.02 * ELEMENT_BYTES * (double)pixels / (double)count;
    plan_tiles(plan, (tiling){small_planes_tile, element_ns, .sources = {&op->grad}});
    return true;
}

/* The addends of an average element, or more where a few elements have far more than that. */
static double addends_per_element(const struct copy_gradient *op, pair size) {
    enum { MAX_SKEW = 32 };
    double all = 0, most = 0;
    for (int index = 0; index < rectangle_count(op); index++) {
        rectangle part = rectangle_at(op, index);
        while (is_long(&part))
            part = shortened(op, &part, &(int64_t){0});
        int64_t area = length_of(part.rows) * length_of(part.columns);
        double each = (double)(part.sums.down.count * part.sums.across.count);
        all += each * (double)area;
        if (area > MAX_SKEW && each > most)
            most = each;
    }
    double average = all / (double)(size.height * size.width);
    return average > most / MAX_SKEW ? average : most / MAX_SKEW;
}

bool plan_copy_gradient(const struct copy_gradient *op, pair size, op_plan *plan, td_error *error) {
    if (!plan_planes(plan, &op->grad, size, error))
        return false;
    if (td_tensor_count(&plan->results[0]) == 0 || try_interleaved_sums(op, size, plan))
        return true;
    int64_t used = 0;
    for (int level = 0; level < MAX_LEVELS; level++) {
        int64_t items = run_level(op, &(struct work){.phase = level}, &used);
        if (items == 0)
            break;
        plan_phase(plan, level_phase, items, ITEM_ADDENDS * ADDEND_NS);
    }
    plan->workspace_bytes = used * ELEMENT_BYTES;
    double element_ns = ADDEND_NS * (1 + addends_per_element(op, size)) + 4.0 / (double)size.width;
    plan_tiles(plan, (tiling){sum_tile, element_ns, .sources = {&op->grad}});
    return true;
}
