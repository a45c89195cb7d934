#include "kernels/loops/separable/separable.h"

/* A cell is cut into pieces if it is too long for an item, or if too few of them are long enough to
 * keep every thread busy. */
enum { LONGEST_CELL_NS = 1000000, LONG_CELL_NS = 20000, FEW_CELLS = 64 };

void plan_separable(separable *filter, plan *job) {
    int64_t cells = td_tensor_count(&job->output);
    if (cells == 0)
        return;
    tiling tiles = {direct_tile, direct_cell_ns(filter), .sources = {filter->source},
                    .rows = filter->down.targets, .columns = filter->across.targets};
    double passes_ns = passes_cell_ns(filter);
    filter->cut = cut_into_pieces((pair){filter->down.most_taps, filter->across.most_taps}, cells);

    if (passes_ns < tiles.cell_ns) {
        tiles.run = passes_tile;
        tiles.cell_ns = passes_ns;
        tiles.setup_ns = passes_setup_ns(filter);
    } else if (filter->cut.count > 1 &&
               tiles.cell_ns > (cells < FEW_CELLS ? LONG_CELL_NS : LONGEST_CELL_NS)) {
        int64_t count = filter->cut.count;
        plan_phase(job, direct_pieces, cells * count, tiles.cell_ns / (double)count);
        job->workspace_bytes = cells * count * (int64_t)sizeof(double);
        tiles.run = join_pieces_tile;
        tiles.cell_ns = (double)count;
    }
    plan_tiles(job, tiles);
}
