#include "kernels/separable/separable.h"

#include "kernels/separable/direct.h"
#include "kernels/separable/long_rows.h"
#include "kernels/separable/passes.h"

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
    int64_t tile_rows = rows_in_tile(filter), box_rows = rows_in_box(filter);
    double table_ns = passes_column_ns(filter) * (double)filter->across.targets;
    bool has_long_rows = 2 * tile_rows <= box_rows || table_ns > 2 * LONGEST_TILES_NS;
    int64_t rows = has_long_rows ? box_rows : tile_rows;
    /* The two ways round differently, so a sample's must not depend on the batch. */
    double passes_ns = element_ns_in(filter, plan->batch_invariant ? MAX_BOX_ROWS : rows);

    if (passes_ns >= direct_element_ns(filter) && !must_use_passes)
        plan_direct_filter(filter, plan);
    else if (has_long_rows)
        plan_long_rows(filter, plan);
    else
        plan_tiles(plan, (tiling){passes_tile, element_ns_in(filter, rows),
                                  .sources = {filter->source}, .rows = filter->down.targets,
                                  .columns = filter->across.targets, .setup_ns = table_ns});
}
