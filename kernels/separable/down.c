#include "kernels/separable/passes.h"

enum { STREAMS = 4, LEAST_LEAD_BYTES = 1024 };

void prepare_down(down_pass *pass) {
    const table *own = &pass->own;
    for (int64_t i = 0; !own->maximum && i < own->count; i++) {
        for (int64_t tap = i * own->map->most_taps, n = own->found[i].count; n > 0; tap++, n--)
            pass->weights[tap] = (element)own->weights[tap];
    }
}

/* Constants, in each copy of the loops. */
typedef struct {
    bool maximum, from_tensor;
} packed;

/* One target row. */
typedef struct {
    const void *from; /* its first tap */
    int64_t pitch, count;
    const element *weights;
    void *to;
    /* The `fresh` rows of the tensor, from this one on, that a later target row will be the first
     * to touch. The passes take turns, so memory would otherwise lie idle half of the time. */
    const stored *ahead;
    int64_t fresh;
} target_row;

/* Only `few` cells are touched, if that is not 0. */
ALWAYS_INLINE vec load_tap(packed kind, const target_row *row, int64_t index, int64_t few) {
    if (!kind.from_tensor)
        return vec_load((const element *)row->from + index);
    const stored *cells = (const stored *)row->from + index;
    return few ? load_first_cells(cells, few) : load_cells(cells);
}

/* Writes `width` vectors from `column` on, none of which starts after `last`. */
ALWAYS_INLINE void blend_vectors(packed kind, const target_row *row, int64_t column, int width,
                                 int64_t last, int64_t few) {
    vec totals[STREAMS];
    int64_t at[STREAMS];
    UNROLL
    for (int64_t i = 0; i < width; i++) {
        at[i] = i == 0 || last < 0 ? column + i * LANES : smaller(column + i * LANES, last);
        totals[i] = blend_first(kind.maximum, load_tap(kind, row, at[i], few), row->weights[0]);
    }
    for (int64_t tap = 1; tap < row->count; tap++) {
        UNROLL
        for (int i = 0; i < width; i++)
            totals[i] =
                blend_next(kind.maximum, totals[i],
                           load_tap(kind, row, tap * row->pitch + at[i], few), row->weights[tap]);
    }
    UNROLL
    for (int i = 0; i < width; i++) {
        vec total = kind.maximum || kind.from_tensor ? totals[i] : settled(totals[i]);
        if (kind.from_tensor)
            vec_store((element *)row->to + at[i], total);
        else if (few)
            store_first_cells(row->to, total, few);
        else
            store_cells((stored *)row->to + at[i], total);
    }
    int64_t fresh = 0;
    do
        prefetch_bytes(row->ahead + fresh * row->pitch + column,
                       width * LANES * (int)sizeof(stored));
    while (kind.from_tensor && ++fresh < row->fresh);
}

ALWAYS_INLINE void blend_row(packed kind, const target_row *row, int64_t columns) {
    enum { UNBOUNDED = -1 };
    int64_t column = 0;
    for (; column + (int64_t)STREAMS * LANES <= columns; column += (int64_t)STREAMS * LANES)
        blend_vectors(kind, row, column, STREAMS, UNBOUNDED, 0);
    for (int64_t last = columns - LANES; column < columns; column += 2L * LANES)
        blend_vectors(kind, row, smaller(column, last), 2, last, 0);
}

/* `end` is that of the tensor, whichever side it is on. */
ALWAYS_INLINE void blend_narrow_row(packed kind, const target_row *row, int64_t columns,
                                    const stored *end) {
    const stored *last =
        kind.from_tensor ? (const stored *)row->from + (row->count - 1) * row->pitch : row->to;
    if (__builtin_expect(end - last >= LANES, true))
        blend_vectors(kind, row, 0, 1, 0, 0);
    else
        blend_vectors(kind, row, 0, 1, 0, columns);
}

ALWAYS_INLINE void blend_rows(packed kind, const down_pass *pass, range targets, rows from,
                              int64_t top, rows to, int64_t columns) {
    const axis_map *map = pass->own.map;
    int64_t from_bytes = kind.from_tensor ? sizeof(stored) : sizeof(element);
    int64_t to_bytes = kind.from_tensor ? sizeof(element) : sizeof(stored);
    int64_t fresh = kind.from_tensor ? (int64_t)(map->advance + 0.99) : 1;
    int64_t pitch = kind.from_tensor ? from.pitch : to.pitch, most_taps = map->most_taps;
    int64_t lead = larger(smaller(fresh, map->sources) * pitch, LEAST_LEAD_BYTES / sizeof(stored));
    target_row row = {NULL, smaller(map->step, map->sources) * from.pitch, 0,
                      pass->weights + targets.first * most_taps, to.first};

    for (int64_t i = targets.first; i < targets.last; i++) {
        row.from = (char *)from.first + (pass->own.found[i].first - top) * from.pitch * from_bytes;
        row.count = pass->own.found[i].count;
        row.fresh = smaller(fresh, row.count);
        row.ahead = lead + (kind.from_tensor
                                ? (const stored *)row.from + (row.count - row.fresh) * row.pitch
                                : row.to);
        if (row.count == 0)
            memset(row.to, 0, (size_t)(columns * to_bytes));
        else if (columns < LANES)
            blend_narrow_row(kind, &row, columns, kind.from_tensor ? from.end : to.end);
        else if (row.count == 2 &&
                 !kind.maximum) /* as a constant, which keeps the weights in registers */
            blend_row(kind,
                      &(target_row){row.from, row.pitch, 2,
                                    (element[]){row.weights[0], row.weights[1]}, row.to, row.ahead,
                                    row.fresh},
                      columns);
        else
            blend_row(kind, &row, columns);
        row.weights += most_taps;
        row.to = (char *)row.to + to.pitch * to_bytes;
    }
}

void down_from_tensor(const down_pass *pass, range targets, const rows *from, const rows *to,
                      int64_t columns) {
    if (pass->own.maximum)
        blend_rows((packed){true, true}, pass, targets, *from, 0, *to, columns);
    else
        blend_rows((packed){false, true}, pass, targets, *from, 0, *to, columns);
}

void down_to_tensor(const down_pass *pass, range targets, const rows *from, int64_t top,
                    const rows *to, int64_t columns) {
    if (pass->own.maximum)
        blend_rows((packed){true, false}, pass, targets, *from, top, *to, columns);
    else
        blend_rows((packed){false, false}, pass, targets, *from, top, *to, columns);
}
