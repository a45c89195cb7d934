/* The two passes of a filter, over tables of taps. Both multiply whole vectors by one weight. The
 * vertical pass has neighbouring columns in its lanes; the horizontal pass has neighbouring rows,
 * which it gets by transposing. */
#pragma once

#include "kernels/separable/stored.h"

enum {
    MAX_TAPS = 1024, /* of one target, which keeps the sums short */
    MAX_TARGETS = 1024,
    MAX_WEIGHTS = 16384,
    MAX_SPAN = 2048, /* source columns under a table */
};

/* The taps of some neighbouring targets along one axis. */
struct tap_table {
    const axis_map *map;
    bool maximum;
    int64_t count;
    int64_t first,
        span; /* the source elements that the taps lie in; `found` counts from the first */
    taps found[MAX_TARGETS];
    double weights[MAX_WEIGHTS];
};

/* Rows of a tensor or of scratch. A vector may run past a row's last element, but not past `end`.
 */
typedef struct {
    void *first;
    int64_t row_stride;
    const void *end;
} rows;

/* The vertical pass, from a tensor to scratch or the other way. */
struct vertical_pass {
    struct tap_table table;
    element weights[MAX_WEIGHTS];
};

void prepare_vertical(struct vertical_pass *pass) PER_VARIANT(prepare_vertical);

/* Writes a row for each of `targets`. `from` starts at the table's source row number `top`. */
void vertical_from_tensor(const struct vertical_pass *pass, range targets, const rows *from,
                          const rows *to, int64_t columns) PER_VARIANT(vertical_from_tensor);
void vertical_to_tensor(const struct vertical_pass *pass, range targets, const rows *from,
                        int64_t top, const rows *to, int64_t columns)
    PER_VARIANT(vertical_to_tensor);

/* One tap of each of LANES neighbouring targets. */
struct tap_group {
    int32_t offsets[LANES]; /* in bytes, into `transposed` */
    element weights[LANES];
};

/* The horizontal pass, on up to LANES rows at a time. */
struct horizontal_pass {
    struct tap_table table;
    vec transposed[MAX_SPAN + LANES + 1]; /* a vector for each source column */
    int64_t group_counts[MAX_TARGETS / LANES];
    struct tap_group groups[MAX_WEIGHTS / LANES + MAX_TAPS];
};

void prepare_horizontal(struct horizontal_pass *pass) PER_VARIANT(prepare_horizontal);

/* Scratch must have room for LANES rows, each of at least LANES elements. */
void horizontal_from_tensor(struct horizontal_pass *pass, const rows *from, const rows *to,
                            int64_t count) PER_VARIANT(horizontal_from_tensor);
void horizontal_to_tensor(struct horizontal_pass *pass, const rows *from, const rows *to,
                          int64_t count) PER_VARIANT(horizontal_to_tensor);

ALWAYS_INLINE vec first_tap(bool maximum, vec values, element weight) {
    return maximum ? values : values * weight;
}

ALWAYS_INLINE vec next_tap(bool maximum, vec total, vec values, element weight) {
    return maximum ? max_or_nan(total, values) : vec_fma(values, vec_splat(weight), total);
}
