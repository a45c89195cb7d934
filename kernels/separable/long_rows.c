/* A tile is consecutive elements, so where rows are long, as a signal's are, it has too few of them
 * to fill the lanes or to pay for its table of columns. An item is then some columns of many rows.
 */
#include "kernels/separable/stored.h"

enum { MAX_ROWS = 64, MIN_COLUMNS = 64 };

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
    return smaller(rows_in_item(filter, MIN_COLUMNS), MAX_ROWS);
}

static double box_ns(const void *state, const extents *size, int64_t depth) {
    const struct separable *filter = state;
    (void)depth;
    int64_t rows = round_up(size->images * size->rows, LANES / 2);
    return (double)size->columns *
           (passes_column_ns(filter) + (double)rows * passes_element_ns(filter));
}

static void run_boxes(const void *state, const struct work *work) {
    const struct separable *filter = state;
    int64_t plane_elements = filter->down.sources * filter->across.sources;
    for (int64_t item = work->first; item < work->last; item++) {
        box values = partition_box(&filter->boxes, item);
        struct tile part = {
            .planes = length_of(values.images),
            .row = values.rows.first,
            .rows = length_of(values.rows),
            .column = values.columns.first,
            .columns = length_of(values.columns),
            .output = (stored *)work->output +
                      (partition_offset(&filter->boxes, &values) - work->output_start),
            .sources = {(const stored *)work->inputs[0] + values.images.first * plane_elements},
            .scratch = work->scratch,
        };
        passes_tile(filter, &part);
    }
}

static int64_t group_start(const void *state, int64_t group) {
    return partition_group_offset(&((const struct separable *)state)->boxes, group);
}

/* As a tile does, a box has whole planes or rows of one. */
void plan_long_rows(struct separable *filter, op_plan *plan) {
    int64_t height = filter->down.targets, rows = rows_in_box(filter);
    partition_spec grid = {
        .shape = {{all_rows(filter) / height, 1, 1, height, filter->across.targets}},
        .max = {.images = larger(rows / height, 1), .rows = smaller(rows, height)},
        .align = {.rows = height <= rows ? height : 1, .columns = LANES},
        .k = 1,
        .cost = box_ns,
    };
    filter->boxes = partition_grid(&grid, filter, sizeof(stored));
    if (plan->streamed)
        partition_for_streaming(&filter->boxes, &grid.align, GROUP_BYTES / sizeof(stored));
    plan_phase(plan, run_boxes, filter->boxes.boxes, box_ns(filter, &filter->boxes.size, 1));
    plan->groups.items = filter->boxes.group_boxes;
    plan->groups.start = group_start;
}
