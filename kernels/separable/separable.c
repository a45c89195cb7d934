#include "kernels/separable/separable.h"

static tiling tiles_of(const struct separable *filter, tile_function *run, double element_ns) {
    return (tiling){run, element_ns, .sources = {filter->source}, .rows = filter->down.targets,
                    .columns = filter->across.targets};
}

/* An element is cut into pieces if it is too long for an item, or if too few of them are long
 * enough to keep every thread busy. */
static void plan_direct(struct separable *filter, op_plan *plan) {
    enum { LONGEST_CELL_NS = 1000000, LONG_CELL_NS = 20000, FEW_CELLS = 64 };
    int64_t values = td_tensor_count(&plan->results[0]);
    double element_ns = direct_element_ns(filter);
    filter->cut = cut_into_pieces((pair){filter->down.max_taps, filter->across.max_taps}, values);
    int64_t count = filter->cut.count;
    if (count == 1 || element_ns <= (values < FEW_CELLS ? LONG_CELL_NS : LONGEST_CELL_NS)) {
        plan_tiles(plan, tiles_of(filter, direct_tile, element_ns));
        return;
    }
    plan_phase(plan, direct_pieces, values * count, element_ns / (double)count);
    plan->workspace_bytes = values * count * (int64_t)sizeof(double);
    plan_tiles(plan, tiles_of(filter, join_pieces_tile, (double)count));
}

/* A plane of one column is the same bytes as one of one row, which fills vectors. */
static void lay_columns_flat(struct separable *filter) {
    if (filter->across.sources > 1 || filter->across.targets > 1)
        return;
    axis_map single = filter->across;
    filter->across = filter->down;
    filter->down = single;
}

void plan_separable(struct separable *filter, op_plan *plan) {
    if (td_tensor_count(&plan->results[0]) == 0)
        return;
    lay_columns_flat(filter);
    int64_t tile_rows = rows_in_tile(filter), box_rows = rows_in_box(filter);
    bool has_long_rows = 2 * tile_rows <= box_rows;
    int64_t rows = has_long_rows ? box_rows : tile_rows;
    double column_ns = passes_column_ns(filter);
    tiling passes =
        tiles_of(filter, passes_tile, passes_element_ns(filter) + column_ns / (double)rows);
    passes.setup_ns = column_ns * (double)passes.columns;

    if (passes.element_ns >= direct_element_ns(filter))
        plan_direct(filter, plan);
    else if (has_long_rows)
        plan_long_rows(filter, plan);
    else
        plan_tiles(plan, passes);
}
