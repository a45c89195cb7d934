#include "kernels/separable/long_rows.h"

#include "kernels/separable/passes.h"

enum { MIN_COLUMNS = 64 };

static int64_t all_rows(const struct separable *filter) {
    return td_tensor_count(filter->source) / (filter->down.sources * filter->across.sources) *
           filter->down.targets;
}

/* As many as fit in an item, if each has that many columns. */
static int64_t rows_in_item(const struct separable *filter, int64_t columns) {
    double row_ns = passes_element_ns(filter) * (double)columns;
    return clamp((int64_t)(LONGEST_TILES_NS / row_ns), 1, all_rows(filter));
}

int64_t rows_in_tile(const struct separable *filter) {
    return rows_in_item(filter, filter->across.targets);
}

int64_t rows_in_box(const struct separable *filter) {
    return smaller(rows_in_item(filter, MIN_COLUMNS), MAX_BOX_ROWS);
}

static double box_ns(const void *state, const extents *size, int64_t k) {
    const struct separable *filter = state;
    (void)k;
    int64_t rows = round_up(size->images * size->rows, VECTOR_BYTES / 8);
    return (double)size->columns *
           (passes_column_ns(filter) + (double)size->rows * passes_row_ns(filter) +
            (double)rows * passes_element_ns(filter));
}

static void run_box(const void *state, const struct work_item *item) {
    const struct separable *filter = state;
    int64_t area = filter->down.sources * filter->across.sources;
    struct tile tile = {
        .planes = length_of(item->box.images),
        .row = item->box.rows.first,
        .rows = length_of(item->box.rows),
        .column = item->box.columns.first,
        .columns = length_of(item->box.columns),
        .output = item->output,
        .sources = {(const element *)item->inputs[0] + item->box.images.first * area},
        .scratch = item->scratch,
    };
    passes_tile(filter, &tile);
}

/* As a tile does, a box has whole planes or rows of one. */
void plan_long_rows(struct separable *filter, op_plan *plan) {
    int64_t height = filter->down.targets, rows = rows_in_box(filter);
    partition_spec grid = {
        .shape = {{all_rows(filter) / height, 1, 1, height, filter->across.targets}},
        .max = {.images = larger(rows / height, 1), .rows = smaller(rows, height)},
        .align = {.rows = height <= rows ? height : 1, .columns = VECTOR_BYTES / 4},
        .k = 1,
        .cost = box_ns,
    };
    plan_split_k(&filter->split_k, plan, &grid, (split_k_spec){run_box});
}
