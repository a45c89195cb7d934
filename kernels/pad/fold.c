/* A term down and a term across make a region, whose cells all have the same grid of addends. Where
 * that is too large, rounds before the tiles sum it piece by piece, each into a smaller grid. */
#include "kernels/pad/fold.h"

enum { MOST_ROUNDS = 4, ITEM_ADDENDS = 1 << 16 };
static const double ADDEND_NS = 0.04 * ELEMENT_BYTES;

/* Its addends start at `offset` in the gradient, or after a round in the workspace. */
typedef struct {
    range rows, columns;
    block_sums sums;
    int64_t offset;
} region;

static int region_count(const fold *op) {
    return op->down.count * op->across.count;
}

static region region_at(const fold *op, int index) {
    const fold_term *down = &op->down.terms[index / op->across.count];
    const fold_term *across = &op->across.terms[index % op->across.count];
    pair size = plane_size(&op->grad);
    block_sums sums = {{NULL, size.height * size.width, down->step * size.width, across->step},
                       {down->copies.count, down->copies.stride * size.width},
                       across->copies};
    return (region){down->cells, across->cells, sums, down->source * size.width + across->source};
}

static bool is_long(const region *part) {
    return part->sums.down.count > MOST_ADDENDS || part->sums.across.count > MOST_ADDENDS;
}

/* The region after a round, as [planes, pieces down, pieces across, rows, columns], which it adds
 * to the elements of the workspace that are `used`. */
static region shortened(const fold *op, const region *part, int64_t *used) {
    int64_t columns = length_of(part->columns), cells = length_of(part->rows) * columns;
    addends across = {divide_up(part->sums.across.count, MOST_ADDENDS), cells};
    addends down = {divide_up(part->sums.down.count, MOST_ADDENDS), across.count * cells};
    block_source first = {NULL, down.count * down.stride, columns, 1};
    region result = {part->rows, part->columns, {first, down, across}, *used};
    *used += td_axes_count(&op->grad, 0, op->grad.rank - 2) * first.plane_stride;
    return result;
}

/* The sums of a region from one of its cells on. */
static block_sums sums_at(const region *part, const element *base, int64_t plane, pair cell) {
    block_sums sums = part->sums;
    sums.first.cells = base + part->offset + plane * sums.first.plane_stride +
                       cell.height * sums.first.row_stride + cell.width * sums.first.column_stride;
    return sums;
}

/* Keeps one piece of the addends, and returns how far in it starts. */
static int64_t keep_piece(addends *all, int64_t piece) {
    all->count = smaller(all->count - piece * MOST_ADDENDS, MOST_ADDENDS);
    return piece * MOST_ADDENDS * all->stride;
}

/* Writes the elements `wanted` of what `from` is shortened to. */
static void sum_pieces(const region *from, const element *base, const region *to,
                       element *workspace, range wanted) {
    int64_t columns = length_of(to->columns);
    for (int64_t at = wanted.first, count; at < wanted.last; at += count) {
        int64_t within = at % to->sums.first.plane_stride, cell = at % to->sums.across.stride;
        int64_t piece = within / to->sums.across.stride;
        block_sums sums = sums_at(from, base, at / to->sums.first.plane_stride,
                                  (pair){cell / columns, cell % columns});
        sums.first.cells += keep_piece(&sums.down, piece / to->sums.across.count) +
                            keep_piece(&sums.across, piece % to->sums.across.count);
        count = smaller(columns - cell % columns, wanted.last - at);
        sum_block((block_target){workspace + to->offset + at}, sums, (extent){1, 1, count}, false);
    }
}

/* Does the items that `work` has, if any. Returns how many its round has in all. */
static int64_t run_round(const fold *op, const struct work *work, int64_t *used) {
    int64_t items = 0;
    *used = 0;
    for (int index = 0; index < region_count(op); index++) {
        region from = region_at(op, index), to;
        for (int round = 0; is_long(&from); round++, from = to) {
            to = shortened(op, &from, used);
            if (round != work->phase)
                continue;
            int64_t count = *used - to.offset;
            int64_t each = ITEM_ADDENDS / smaller(from.sums.down.count, MOST_ADDENDS) /
                           smaller(from.sums.across.count, MOST_ADDENDS);
            range wanted = {larger(work->first - items, 0) * each,
                            smaller((work->last - items) * each, count)};
            sum_pieces(&from, round == 0 ? op->grad.data : work->workspace, &to, work->workspace,
                       wanted);
            items += divide_up(count, each);
        }
    }
    return items;
}

/* The rounds are the plan's first phases. */
static void round_phase(const void *state, const struct work *work) {
    run_round(state, work, &(int64_t){0});
}

static range clipped(range cells, int64_t first, int64_t count) {
    return overlap_of(cells, (range){first, first + count});
}

static bool covers(const fold_axis *axis, int64_t first, int64_t count) {
    return axis->count > 0 && length_of(clipped(axis->terms[0].cells, first, count)) == count;
}

/* Whether the terms across are one plain run, and so few more addends that they can be strays. */
static bool has_few_strays(const fold *op) {
    const fold_term *terms = op->across.terms;
    int64_t count = 0;
    for (int i = 1; i < op->across.count; i++)
        count += length_of(terms[i].cells) * terms[i].copies.count;
    for (int i = 0; i < op->down.count; i++) {
        if (op->down.terms[i].copies.count > MOST_STRAYS)
            return false;
    }
    return count > 0 && count <= MOST_STRAYS && terms[0].step == 1 && terms[0].copies.count == 1 &&
           length_of(terms[0].cells) > NARROW_ROW;
}

/* Lists those of some of the first term's columns. */
static void list_strays(const fold_axis *across, range columns, strays *found) {
    const fold_term *terms = across->terms;
    int64_t origin = terms[0].source + columns.first - terms[0].cells.first;
    found->count = 0;
    for (const fold_term *term = terms + 1; term < terms + across->count; term++) {
        range cells = overlap_of(term->cells, columns);
        for (int64_t cell = cells.first; cell < cells.last; cell++) {
            int64_t source = term->source + (cell - term->cells.first) * term->step - origin;
            for (int64_t i = 0; i < term->copies.count; i++)
                found->items[found->count++] =
                    (stray_addend){cell - columns.first, source + i * term->copies.stride};
        }
    }
}

/* With `extra`, that stands for every term across but the first. */
static void fold_band(const fold *op, const struct tile *whole, const band *at,
                      const strays *extra) {
    if (!covers(&op->down, at->row, at->size.rows) ||
        !covers(&op->across, at->column, at->size.columns))
        clear_block(at->output, at->size);
    int64_t used = 0;
    for (int index = 0; index < region_count(op); index += extra ? op->across.count : 1) {
        region part = region_at(op, index);
        const element *base = is_long(&part) ? whole->workspace : whole->sources[0];
        int64_t plane = at->plane + (is_long(&part) ? whole->plane : 0);
        while (is_long(&part))
            part = shortened(op, &part, &used);
        range rows = clipped(part.rows, at->row, at->size.rows);
        range columns = clipped(part.columns, at->column, at->size.columns);
        if (length_of(rows) == 0 || length_of(columns) == 0)
            continue;
        pair cell = {rows.first - part.rows.first, columns.first - part.columns.first};
        block_target to = target_at(at->output, rows.first - at->row, columns.first - at->column);
        block_sums sums = sums_at(&part, base, plane, cell);
        extent size = {at->size.planes, length_of(rows), length_of(columns)};
        if (extra)
            sum_block_with_strays(to, sums, size, index > 0, extra);
        else
            sum_block(to, sums, size, index > 0);
    }
}

static void fold_tile(const void *state, const struct tile *tile) {
    const fold *op = state;
    strays extra;
    bool few = has_few_strays(op);
    if (few)
        list_strays(&op->across, clipped(op->across.terms[0].cells, tile->column, tile->columns),
                    &extra);
    for (band at = {0}; next_band(tile, few ? 8 * BAND_CELLS : BAND_CELLS, &at);)
        fold_band(op, tile, &at, few ? &extra : NULL);
}

/* The addends of an average cell, or more where a few cells have far more than that. */
static double addends_per_cell(const fold *op, pair size) {
    enum { MOST_SKEW = 32 };
    double all = 0, most = 0;
    for (int index = 0; index < region_count(op); index++) {
        region part = region_at(op, index);
        while (is_long(&part))
            part = shortened(op, &part, &(int64_t){0});
        int64_t cells = length_of(part.rows) * length_of(part.columns);
        double each = (double)(part.sums.down.count * part.sums.across.count);
        all += each * (double)cells;
        if (cells > MOST_SKEW && each > most)
            most = each;
    }
    double average = all / (double)(size.height * size.width);
    return average > most / MOST_SKEW ? average : most / MOST_SKEW;
}

bool plan_fold(const fold *op, pair size, op_plan *plan, td_error *error) {
    if (!plan_planes(plan, &op->grad, size, error))
        return false;
    if (td_tensor_count(&plan->results[0]) == 0)
        return true;
    int64_t used = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        int64_t items = run_round(op, &(struct work){.phase = round}, &used);
        if (items == 0)
            break;
        plan_phase(plan, round_phase, items, ITEM_ADDENDS * ADDEND_NS);
    }
    plan->workspace_bytes = used * ELEMENT_BYTES;
    double element_ns = ADDEND_NS * (1 + addends_per_cell(op, size)) + 4.0 / (double)size.width;
    plan_tiles(plan, (tiling){fold_tile, element_ns, .sources = {&op->grad}});
    return true;
}
