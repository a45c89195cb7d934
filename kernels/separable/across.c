/* Targets go LANES at a time, and the last lot overlaps the one before it. Those with fewer taps
 * than the others in their lot make up the number with taps that change nothing. */
#include "kernels/separable/passes.h"

/* The column that holds what changes nothing. */
enum { NEUTRAL = MOST_SPAN + LANES };

static int64_t lot_start(int64_t next, int64_t count) {
    return clamp(count - LANES, 0, next);
}

void prepare_across(across_pass *pass) {
    const table *own = &pass->own;
    tap_group *groups = pass->groups;
    pass->turned[NEUTRAL] = vec_splat(own->maximum ? LOWEST : 0);
    /* Adding -0 keeps even the sign of a zero. */
    tap_group nothing;
    for (int lane = 0; lane < LANES; lane++) {
        nothing.offsets[lane] = NEUTRAL * VECTOR_BYTES;
        nothing.weights[lane] = (element)-0.0;
    }
    for (int64_t next = 0; next < own->count; next += LANES) {
        int64_t first = lot_start(next, own->count), made = 1;
        groups[0] = nothing;
        for (int64_t lane = 0; lane < smaller(LANES, own->count); lane++) {
            taps found = own->found[first + lane];
            const double *weights = own->weights + (first + lane) * own->map->most_taps;
            for (; made < found.count; made++)
                groups[made] = nothing;
            for (int64_t tap = 0; tap < found.count; tap++) {
                groups[tap].offsets[lane] =
                    (int32_t)((found.first + tap * own->map->step) * VECTOR_BYTES);
                groups[tap].weights[lane] = own->maximum ? 1 : (element)weights[tap];
            }
        }
        pass->group_counts[next / LANES] = made;
        groups += made;
    }
}

/* `whole` says that there are LANES rows of at least LANES cells. If not, spare lanes repeat the
 * last row. */
ALWAYS_INLINE void turn_in(across_pass *pass, rows from, bool in_tensor, bool whole,
                           int64_t count) {
    int64_t columns = pass->own.span;
    for (int64_t next = 0; next < columns; next += LANES) {
        int64_t column = lot_start(next, columns), index = column;
        vec square[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++) {
            const stored *cells = (const stored *)from.first + index;
            if (in_tensor && whole)
                __builtin_prefetch(cells + LANES * from.pitch);
            square[i] = !in_tensor ? vec_load((const element *)from.first + index)
                        : whole    ? load_cells(cells)
                                   : load_cells_before(from.end, cells, columns);
            index += whole || i + 1 < count ? from.pitch : 0;
        }
        vec_transpose(square);
        UNROLL
        for (int i = 0; i < LANES; i++)
            pass->turned[column + i] = square[i];
    }
}

ALWAYS_INLINE void blend_lot(bool maximum, const across_pass *pass, const tap_group *group,
                             int64_t count, vec totals[LANES]) {
    const char *turned = (const char *)pass->turned;
    UNROLL
    for (int i = 0; i < LANES; i++)
        totals[i] =
            blend_first(maximum, *(const vec *)(turned + group->offsets[i]), group->weights[i]);
    while (--count > 0) {
        group++;
        UNROLL
        for (int i = 0; i < LANES; i++)
            totals[i] = blend_next(maximum, totals[i], *(const vec *)(turned + group->offsets[i]),
                                   group->weights[i]);
    }
}

ALWAYS_INLINE void blend_and_turn_out(const across_pass *pass, rows to, bool in_tensor,
                                      int64_t count) {
    const tap_group *groups = pass->groups;
    int64_t columns = pass->own.count;
    bool copies = pass->own.maximum && pass->own.map->most_taps == 1;
    bool whole = count == LANES &&
                 (const stored *)to.end - (stored *)to.first >= (LANES - 1) * to.pitch + LANES;
    for (int64_t next = 0; next < columns; next += LANES) {
        vec square[LANES];
        int64_t group_count = pass->group_counts[next / LANES], index = lot_start(next, columns);
        if (pass->own.maximum)
            blend_lot(true, pass, groups, group_count, square);
        else
            blend_lot(false, pass, groups, group_count, square);
        groups += group_count;
        if (!copies && (in_tensor || pass->own.maximum)) {
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = settled(square[i]);
        }
        vec_transpose(square);

        if (!in_tensor || whole) {
            UNROLL
            for (int i = 0; i < LANES; i++, index += to.pitch) {
                if (in_tensor) {
                    __builtin_prefetch((stored *)to.first + index + LANES * to.pitch);
                    store_cells((stored *)to.first + index, square[i]);
                } else {
                    vec_store((element *)to.first + index, square[i]);
                }
            }
            continue;
        }
        vec kept[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            kept[i] = square[i];
        for (int64_t i = 0; i < count; i++, index += to.pitch)
            store_cells_before(to.end, (stored *)to.first + index, kept[i], columns);
    }
}

void across_from_tensor(across_pass *pass, const rows *from, const rows *to, int64_t count) {
    if (count == LANES &&
        (const stored *)from->end - (stored *)from->first >= (LANES - 1) * from->pitch + LANES)
        turn_in(pass, *from, true, true, LANES);
    else
        turn_in(pass, *from, true, false, count);
    blend_and_turn_out(pass, *to, false, LANES);
}

void across_to_tensor(across_pass *pass, const rows *from, const rows *to, int64_t count) {
    turn_in(pass, *from, false, false, count);
    blend_and_turn_out(pass, *to, true, count);
}
