/* Targets go in groups of LANES, of which the last overlaps the one before it. A target with fewer
 * taps than others in its group gets neutral ones. */
#include "kernels/separable/horizontal.h"

/* The column of neutral values: 0 for a sum, and the lowest value for a maximum. */
enum { NEUTRAL = MAX_SPAN + LANES };

static int64_t group_start(int64_t next, int64_t count) {
    return clamp(count - LANES, 0, next);
}

void prepare_horizontal(struct horizontal_pass *pass) {
    const struct tap_table *table = &pass->table;
    struct tap_group *groups = pass->groups;
    pass->transposed[NEUTRAL] = vec_splat(table->maximum ? LOWEST : 0);
    /* Adding -0 keeps even the sign of a zero. */
    struct tap_group nothing;
    for (int lane = 0; lane < LANES; lane++) {
        nothing.offsets[lane] = NEUTRAL * VECTOR_BYTES;
        nothing.weights[lane] = (element)-0.0;
    }
    for (int64_t next = 0; next < table->count; next += LANES) {
        int64_t first = group_start(next, table->count), made = 1;
        groups[0] = nothing;
        for (int64_t lane = 0; lane < smaller(LANES, table->count); lane++) {
            taps found = table->found[first + lane];
            const double *weights = table->weights + (first + lane) * table->map->max_taps;
            for (; made < found.count; made++)
                groups[made] = nothing;
            for (int64_t tap = 0; tap < found.count; tap++) {
                groups[tap].offsets[lane] =
                    (int32_t)((found.first + tap * table->map->tap_stride) * VECTOR_BYTES);
                groups[tap].weights[lane] = table->maximum ? 1 : (element)weights[tap];
            }
        }
        pass->group_counts[next / LANES] = made;
        groups += made;
    }
}

/* `whole` says that there are LANES rows of at least LANES elements. If not, spare lanes repeat the
 * last row. */
ALWAYS_INLINE void transpose_in(struct horizontal_pass *pass, strided_rows from, bool in_tensor,
                                bool whole, int64_t count) {
    int64_t columns = pass->table.span;
    for (int64_t next = 0; next < columns; next += LANES) {
        int64_t column = group_start(next, columns), index = column;
        vec square[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++) {
            const stored *values = (const stored *)from.first + index;
            if (in_tensor && whole)
                __builtin_prefetch(values + LANES * from.row_stride);
            square[i] = !in_tensor ? vec_load((const element *)from.first + index)
                        : whole    ? load_stored(values)
                                   : load_stored_before(from.end, values, columns);
            index += whole || i + 1 < count ? from.row_stride : 0;
        }
        vec_transpose(square);
        UNROLL
        for (int i = 0; i < LANES; i++)
            pass->transposed[column + i] = square[i];
    }
}

ALWAYS_INLINE void filter_group(bool maximum, const struct horizontal_pass *pass,
                                const struct tap_group *group, int64_t count, vec totals[LANES]) {
    const char *transposed = (const char *)pass->transposed;
    UNROLL
    for (int i = 0; i < LANES; i++)
        totals[i] =
            first_tap(maximum, *(const vec *)(transposed + group->offsets[i]), group->weights[i]);
    while (--count > 0) {
        group++;
        UNROLL
        for (int i = 0; i < LANES; i++)
            totals[i] = next_tap(maximum, totals[i], *(const vec *)(transposed + group->offsets[i]),
                                 group->weights[i]);
    }
}

ALWAYS_INLINE void filter_and_transpose_out(const struct horizontal_pass *pass, strided_rows to,
                                            bool in_tensor, int64_t count) {
    const struct tap_group *groups = pass->groups;
    int64_t columns = pass->table.count;
    bool whole = count == LANES &&
                 (const stored *)to.end - (stored *)to.first >= (LANES - 1) * to.row_stride + LANES;
    for (int64_t next = 0; next < columns; next += LANES) {
        vec square[LANES];
        int64_t group_count = pass->group_counts[next / LANES], index = group_start(next, columns);
        if (pass->table.maximum)
            filter_group(true, pass, groups, group_count, square);
        else
            filter_group(false, pass, groups, group_count, square);
        groups += group_count;
        if (in_tensor || pass->table.maximum) {
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = plain_nan(square[i]);
        }
        vec_transpose(square);

        if (!in_tensor || whole) {
            UNROLL
            for (int i = 0; i < LANES; i++, index += to.row_stride) {
                if (in_tensor) {
                    __builtin_prefetch((stored *)to.first + index + LANES * to.row_stride);
                    store_stored((stored *)to.first + index, square[i]);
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
        for (int64_t i = 0; i < count; i++, index += to.row_stride)
            store_stored_before(to.end, (stored *)to.first + index, kept[i], columns);
    }
}

void horizontal_from_tensor(struct horizontal_pass *pass, const strided_rows *from,
                            const strided_rows *to, int64_t count) {
    if (count == LANES &&
        (const stored *)from->end - (stored *)from->first >= (LANES - 1) * from->row_stride + LANES)
        transpose_in(pass, *from, true, true, LANES);
    else
        transpose_in(pass, *from, true, false, count);
    filter_and_transpose_out(pass, *to, false, LANES);
}

void horizontal_to_tensor(struct horizontal_pass *pass, const strided_rows *from,
                          const strided_rows *to, int64_t count) {
    transpose_in(pass, *from, false, false, count);
    filter_and_transpose_out(pass, *to, true, count);
}

/* Every lane computes the same target, since only vectors have the passes' arithmetic. */
void horizontal_row(const struct tap_table *table, const element *from, stored *to) {
    const int64_t max_taps = table->map->max_taps, tap_stride = table->map->tap_stride;
    element totals[MAX_TARGETS];
    for (int64_t i = 0; i < table->count; i++) {
        const taps found = table->found[i];
        vec total = vec_splat((element)-0.0);
        for (int64_t tap = 0; tap < found.count; tap++)
            total = next_tap(false, total, vec_splat(from[found.first + tap * tap_stride]),
                             (element)table->weights[i * max_taps + tap]);
        totals[i] = total[0];
    }
    for (int64_t i = 0; i < table->count; i += LANES) {
        int64_t count = smaller(table->count - i, LANES);
        store_stored_before(to + table->count, to + i, plain_nan(vec_load_first(totals + i, count)),
                            count);
    }
}
