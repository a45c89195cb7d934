#include "kernels/separable/vertical.h"

enum { UNROLLED = 4, MIN_PREFETCH_BYTES = 1024 };

void prepare_vertical(struct vertical_pass *pass) {
    const struct tap_table *table = &pass->table;
    for (int64_t i = 0; !table->maximum && i < table->count; i++) {
        for (int64_t tap = i * table->map->max_taps, n = table->found[i].count; n > 0; tap++, n--)
            pass->weights[tap] = (element)table->weights[tap];
    }
}

/* These are compile-time constants in each copy of the loops. */
typedef struct {
    bool maximum, from_tensor;
} specialization;

/* One target row. */
struct target_row {
    const void *from; /* its first tap */
    int64_t row_stride, count;
    const element *weights;
    void *to;
    /* `fresh` rows from here on are prefetched for a later target row. The two passes take turns,
     * so memory would otherwise lie idle half of the time. */
    const stored *ahead;
    int64_t fresh;
};

/* Only `few` elements are touched, if that is not 0. */
ALWAYS_INLINE vec load_tap(specialization kind, const struct target_row *row, int64_t index,
                           int64_t few) {
    if (!kind.from_tensor)
        return vec_load((const element *)row->from + index);
    const stored *values = (const stored *)row->from + index;
    return few ? load_first_stored(values, few) : load_stored(values);
}

/* Writes `width` vectors from `column` on, none of which starts after `last`. */
ALWAYS_INLINE void filter_vectors(specialization kind, const struct target_row *row, int64_t column,
                                  int width, int64_t last, int64_t few) {
    vec totals[UNROLLED];
    int64_t at[UNROLLED];
    UNROLL
    for (int64_t i = 0; i < width; i++) {
        at[i] = i == 0 || last < 0 ? column + i * LANES : smaller(column + i * LANES, last);
        totals[i] = first_tap(kind.maximum, load_tap(kind, row, at[i], few), row->weights[0]);
    }
    for (int64_t tap = 1; tap < row->count; tap++) {
        UNROLL
        for (int i = 0; i < width; i++)
            totals[i] = next_tap(kind.maximum, totals[i],
                                 load_tap(kind, row, tap * row->row_stride + at[i], few),
                                 row->weights[tap]);
    }
    UNROLL
    for (int i = 0; i < width; i++) {
        vec total = kind.maximum || kind.from_tensor ? totals[i] : plain_nan(totals[i]);
        if (kind.from_tensor)
            vec_store((element *)row->to + at[i], total);
        else if (few)
            store_first_stored(row->to, total, few);
        else
            store_stored((stored *)row->to + at[i], total);
    }
    int64_t fresh = 0;
    do
        prefetch_bytes(row->ahead + fresh * row->row_stride + column,
                       width * LANES * (int)sizeof(stored));
    while (kind.from_tensor && ++fresh < row->fresh);
}

ALWAYS_INLINE void filter_row(specialization kind, const struct target_row *row, int64_t columns) {
    enum { UNBOUNDED = -1 };
    int64_t column = 0;
    for (; column + (int64_t)UNROLLED * LANES <= columns; column += (int64_t)UNROLLED * LANES)
        filter_vectors(kind, row, column, UNROLLED, UNBOUNDED, 0);
    for (int64_t last = columns - LANES; column < columns; column += 2L * LANES)
        filter_vectors(kind, row, smaller(column, last), 2, last, 0);
}

/* `end` is that of the tensor, whichever side it is on. */
ALWAYS_INLINE void filter_narrow_row(specialization kind, const struct target_row *row,
                                     int64_t columns, const stored *end) {
    const stored *last =
        kind.from_tensor ? (const stored *)row->from + (row->count - 1) * row->row_stride : row->to;
    if (__builtin_expect(end - last >= LANES, true))
        filter_vectors(kind, row, 0, 1, 0, 0);
    else
        filter_vectors(kind, row, 0, 1, 0, columns);
}

ALWAYS_INLINE void filter_rows(specialization kind, const struct vertical_pass *pass, range targets,
                               strided_rows from, int64_t top, strided_rows to, int64_t columns) {
    const axis_map *map = pass->table.map;
    int64_t from_bytes = kind.from_tensor ? sizeof(stored) : sizeof(element);
    int64_t to_bytes = kind.from_tensor ? sizeof(element) : sizeof(stored);
    int64_t fresh = kind.from_tensor ? (int64_t)(map->advance + 0.99) : 1;
    int64_t row_stride = kind.from_tensor ? from.row_stride : to.row_stride,
            max_taps = map->max_taps;
    int64_t prefetch_distance =
        larger(smaller(fresh, map->sources) * row_stride, MIN_PREFETCH_BYTES / sizeof(stored));
    struct target_row row = {NULL, smaller(map->tap_stride, map->sources) * from.row_stride, 0,
                             pass->weights + targets.first * max_taps, to.first};

    for (int64_t i = targets.first; i < targets.last; i++) {
        row.from =
            (char *)from.first + (pass->table.found[i].first - top) * from.row_stride * from_bytes;
        row.count = pass->table.found[i].count;
        row.fresh = smaller(fresh, row.count);
        row.ahead =
            prefetch_distance +
            (kind.from_tensor ? (const stored *)row.from + (row.count - row.fresh) * row.row_stride
                              : row.to);
        if (row.count == 0 && kind.maximum && to_bytes == sizeof(element))
            fill_run(row.to, LOWEST, columns);
        else if (row.count == 0)
            memset(row.to, 0, (size_t)(columns * to_bytes));
        else if (columns < LANES)
            filter_narrow_row(kind, &row, columns, kind.from_tensor ? from.end : to.end);
        else
            filter_row(kind, &row, columns);
        row.weights += max_taps;
        row.to = (char *)row.to + to.row_stride * to_bytes;
    }
}

void vertical_from_tensor(const struct vertical_pass *pass, range targets, const strided_rows *from,
                          const strided_rows *to, int64_t columns) {
    if (pass->table.maximum)
        filter_rows((specialization){true, true}, pass, targets, *from, 0, *to, columns);
    else
        filter_rows((specialization){false, true}, pass, targets, *from, 0, *to, columns);
}

void vertical_to_tensor(const struct vertical_pass *pass, range targets, const strided_rows *from,
                        int64_t top, const strided_rows *to, int64_t columns) {
    if (pass->table.maximum)
        filter_rows((specialization){true, false}, pass, targets, *from, top, *to, columns);
    else
        filter_rows((specialization){false, false}, pass, targets, *from, top, *to, columns);
}
