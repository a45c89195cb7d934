#include "kernels/pool/pooling.h"

#include "kernels/simd/simd.h"

/* With fewer in a row, windows are better taken one by one. */
enum { MIN_SLIDING_WINDOWS = 4 };

static bool slides(const window *fitted) {
    const window_axis *across = &fitted->across;
    return across->stride <= 2 && across->count >= MIN_SLIDING_WINDOWS &&
           larger(window_reach(across), window_most_taps(&fitted->down)) <= SLIDING_REACH;
}

/* Its `run` is NULL if pooling has no loop of its own for the window. */
static tiling choose_tiles(const window *fitted) {
    const window_axis *across = &fitted->across;
    double lanes = (double)smaller(across->count, LANES);
#ifdef ELEMENT_IS_FLOAT
    if (is_small_global_window(fitted, LANES))
        return (tiling){global_pooling_tile, 1 + 0.02 * ELEMENT_BYTES * (double)across->size};
#endif
    if (slides(fitted) && !small_window_tile(fitted)) {
        double taps_read =
            (double)(window_most_taps(&fitted->down) * across->stride + across->kernel);
        return (tiling){sliding_pooling_tile,
                        (1 + 0.4 * taps_read) / lanes + 8 / (double)across->count};
    }
    return (tiling){small_window_tile(fitted), 1.5 * (double)across->stride / lanes};
}

void plan_pooling(struct separable *filter, window fitted, bool count_pads, op_plan *plan) {
    flatten_window(&fitted);
    filter->down = pooling_map(&fitted.down, count_pads);
    filter->across = pooling_map(&fitted.across, count_pads);
    tiling tiles = choose_tiles(&fitted);
    if (!tiles.run) {
        plan_separable(filter, plan);
        return;
    }
    tiles.sources[0] = filter->source;
    tiles.rows = fitted.down.count;
    tiles.columns = fitted.across.count;
    plan_tiles(plan, tiles);
}
