/* The two passes of a filter, over tables of taps. Both blend whole vectors by one weight. The
 * vertical pass has neighbouring columns in its lanes; the horizontal pass has neighbouring rows,
 * which it gets by transposing. */
#pragma once

#include "kernels/separable/cells.h"

enum {
    MOST_TAPS = 1024, /* of one target, which keeps the sums short */
    MOST_TARGETS = 1024,
    MOST_WEIGHTS = 16384,
    MOST_SPAN = 2048, /* source columns under a table */
};

/* The taps of some neighbouring targets along one axis. */
typedef struct {
    const axis_map *map;
    bool maximum;
    int64_t count;
    int64_t first, span; /* the source cells that the taps lie in; `found` counts from the first */
    taps found[MOST_TARGETS];
    double weights[MOST_WEIGHTS];
} table;

/* Rows of a tensor or of scratch. A vector may run past a row's last cell, but not past `end`. */
typedef struct {
    void *first;
    int64_t pitch;
    const void *end;
} rows;

/* The vertical pass, from a tensor to scratch or the other way. */
typedef struct {
    table own;
    element weights[MOST_WEIGHTS];
} down_pass;

void prepare_down(down_pass *pass) PER_VARIANT(prepare_down);

/* Writes a row for each of `targets`. `from` starts at the table's source row number `top`. */
void down_from_tensor(const down_pass *pass, range targets, const rows *from, const rows *to,
                      int64_t columns) PER_VARIANT(down_from_tensor);
void down_to_tensor(const down_pass *pass, range targets, const rows *from, int64_t top,
                    const rows *to, int64_t columns) PER_VARIANT(down_to_tensor);

/* One tap of each of LANES neighbouring targets. */
typedef struct {
    int32_t offsets[LANES]; /* in bytes, into `turned` */
    element weights[LANES];
} tap_group;

/* The horizontal pass, on up to LANES rows at a time. */
typedef struct {
    table own;
    vec turned[MOST_SPAN + LANES + 1]; /* a vector for each source column */
    int64_t group_counts[MOST_TARGETS / LANES];
    tap_group groups[MOST_WEIGHTS / LANES + MOST_TAPS];
} across_pass;

void prepare_across(across_pass *pass) PER_VARIANT(prepare_across);

/* Scratch must have room for LANES rows, each of at least LANES cells. */
void across_from_tensor(across_pass *pass, const rows *from, const rows *to, int64_t count)
    PER_VARIANT(across_from_tensor);
void across_to_tensor(across_pass *pass, const rows *from, const rows *to, int64_t count)
    PER_VARIANT(across_to_tensor);

ALWAYS_INLINE vec blend_first(bool maximum, vec cells, element weight) {
    return maximum ? cells : cells * weight;
}

ALWAYS_INLINE vec blend_next(bool maximum, vec total, vec cells, element weight) {
    return maximum ? max_or_nan(total, cells) : vec_fma(cells, vec_splat(weight), total);
}
