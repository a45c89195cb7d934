#include "kernels/pool/pooling.h"

#include "kernels/pool/global.h"
#include "kernels/pool/pooling_map.h"
#include "kernels/pool/sliding.h"
#include "kernels/pool/small_windows.h"
#include "kernels/separable/nhwc_filter.h"
#include "kernels/separable/separable.h"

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

static void set_maps(struct pooling *op, const window *fitted) {
    op->filter.down = pooling_map(&fitted->down, op->count_include_pad);
    op->filter.across = pooling_map(&fitted->across, op->count_include_pad);
}

static void plan_nchw(struct pooling *op, window fitted, op_plan *plan) {
    require_row_major(plan);
    flatten_window(&fitted);
    set_maps(op, &fitted);
    tiling tiles = choose_tiles(&fitted);
    if (!tiles.run || has_empty_window(&fitted)) {
        plan_separable(&op->filter, plan);
        return;
    }
    tiles.sources[0] = &op->x;
    tiles.rows = fitted.down.count;
    tiles.columns = fitted.across.count;
    plan_tiles(plan, tiles);
}

bool plan_pooling(struct pooling *op, filter_kind how, op_plan *plan, td_error *error) {
    window fitted;
    pair size = plane_size(&op->x);
    bool may_be_empty = op->empty_windows && size.height > 0 && size.width > 0;
    if (!pooling_fit(&op->shape, size, op->ceil_mode, &fitted, error) ||
        !(may_be_empty || require_no_empty_window(&fitted, error)) ||
        !plan_planes(plan, &op->x, window_counts(&fitted), error))
        return false;
    op->filter.how = how;
    op->filter.source = &op->x;
    plan->flops = (double)td_tensor_count(&plan->results[0]) *
                  (double)(window_most_taps(&fitted.down) * window_most_taps(&fitted.across));
    set_maps(op, &fitted);
    if (has_empty_window(&fitted) || !try_nhwc_filter(&op->filter, plan))
        plan_nchw(op, fitted, plan);
    return true;
}
