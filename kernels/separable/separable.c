#include "kernels/separable/separable.h"

#include "kernels/separable/direct.h"
#include "kernels/separable/passes.h"
#include "kernels/separable/rescaling.h"

enum { MIN_BOX_COLUMNS = 64, MAX_BOX_ROWS = 64 };

#ifdef ELEMENT_IS_FLOAT
static void redo_tile(const struct separable *filter, const struct tile *tile) {
    enum { RUN = 1024 };
    element redone[RUN];
    const struct separable scaled = scaled_down(filter);
    int64_t area = filter->down.sources * filter->across.sources;
    for (int64_t row = 0; row < tile->planes * tile->rows; row++) {
        for (int64_t left = 0; left < tile->columns; left += RUN) {
            struct tile run = {
                .planes = 1,
                .row = tile->row + row % tile->rows,
                .rows = 1,
                .column = tile->column + left,
                .columns = smaller(tile->columns - left, RUN),
                .output = redone,
                .sources = {(const element *)tile->sources[0] + row / tile->rows * area},
                .scratch = tile->scratch};
            passes_tile(&scaled, &run);
            replace_non_finite((element *)tile->output + row * filter->across.targets + left,
                               redone, run.columns, &scaled);
        }
    }
}
#endif

static void filter_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    take_overflow();
    filter->run_tile(filter, tile);
#ifdef ELEMENT_IS_FLOAT
    if (take_overflow())
        redo_tile(filter, tile);
#endif
}

void plan_filter_tiles(struct separable *filter, op_plan *plan, tiling tiles) {
    filter->run_tile = tiles.run;
    plan_tiles(plan, (tiling){filter_tile,
                              tiles.element_ns,
                              {filter->source},
                              filter->down.targets,
                              filter->across.targets,
                              tiles.setup_ns});
}

/* A tile is consecutive elements, so where rows are long, as a signal's are, it has too few of them
 * to fill the lanes or to pay for its table of columns. An item is then a box: some columns of many
 * rows. */

static int64_t all_rows(const struct separable *filter) {
    return td_tensor_count(filter->source) / (filter->down.sources * filter->across.sources) *
           filter->down.targets;
}

/* As many as fit in an item, if each has that many columns. */
static int64_t rows_in_item(const struct separable *filter, int64_t columns) {
    double row_ns = passes_element_ns(filter) * (double)columns;
    return clamp((int64_t)(LONGEST_TILES_NS / row_ns), 1, all_rows(filter));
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
    filter_tile(filter, &tile);
}

/* As a tile does, a box has whole planes or rows of one. */
static void plan_boxes(struct separable *filter, op_plan *plan, int64_t rows) {
    int64_t height = filter->down.targets;
    partition_spec grid = {
        .shape = {{all_rows(filter) / height, 1, 1, height, filter->across.targets}},
        .max = {.images = larger(rows / height, 1), .rows = smaller(rows, height)},
        .align = {.rows = height <= rows ? height : 1, .columns = VECTOR_BYTES / 4},
        .k = 1,
        .cost = box_ns,
    };
    filter->run_tile = passes_tile;
    plan_split_k(FIRST_MEMBER(filter, split_k), plan, &grid, (split_k_spec){run_box});
}

/* A plane of one column is the same bytes as one of one row, which fills vectors. */
static void lay_columns_flat(struct separable *filter) {
    if (filter->across.sources > 1 || filter->across.targets > 1)
        return;
    axis_map single = filter->across;
    filter->across = filter->down;
    filter->down = single;
}

/* The time for an element of an item that has `rows`, with its share of the tables. */
static double element_ns_in(const struct separable *filter, int64_t rows) {
    int64_t planes = larger(rows / filter->down.targets, 1);
    return passes_element_ns(filter) + passes_column_ns(filter) / (double)rows +
           passes_row_ns(filter) / (double)planes;
}

void plan_separable(struct separable *filter, op_plan *plan) {
    if (td_tensor_count(&plan->results[0]) == 0)
        return;
    bool must_use_passes = ELEMENT_BYTES == 1 && filter->how == FILTER_WEIGHTED &&
                           has_few_taps(&filter->down, &filter->across);
    lay_columns_flat(filter);
    int64_t tile_rows = rows_in_item(filter, filter->across.targets);
    int64_t box_rows = smaller(rows_in_item(filter, MIN_BOX_COLUMNS), MAX_BOX_ROWS);
    double table_ns = passes_column_ns(filter) * (double)filter->across.targets;
    bool has_long_rows = 2 * tile_rows <= box_rows || table_ns > 2 * LONGEST_TILES_NS;
    int64_t rows = has_long_rows ? box_rows : tile_rows;
    /* The two ways round differently, so a sample's must not depend on the batch. */
    double passes_ns = element_ns_in(filter, plan->batch_invariant ? MAX_BOX_ROWS : rows);
    double direct_ns = direct_target_ns(filter, filter->down.max_taps * filter->across.max_taps);

    if (passes_ns >= direct_ns && !must_use_passes)
        plan_direct_filter(filter, plan);
    else if (has_long_rows)
        plan_boxes(filter, plan, rows);
    else
        plan_filter_tiles(filter, plan,
                          (tiling){passes_tile, element_ns_in(filter, rows), .setup_ns = table_ns});
}
