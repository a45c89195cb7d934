/* max_pool and avg_pool. A window that is the whole plane is a reduction, the usual windows have
 * loops of their own, and the rest are left to the separable filter. */
#include "kernels/pool/geometry.h"
#include "kernels/pool/tiles.h"
#include "kernels/reduce/reduction.h"
#include "kernels/separable/separable.h"

struct pooling {
    union {
        struct separable filter;
        struct reduction reduction;
    };
    td_tensor x;
    window_args shape;
    bool ceil_mode, count_include_pad, empty_windows;
};

#define X_ARG TENSOR_ARG(struct pooling, x, "the planes to pool", .least_rank = 2, .strided = true)
#define EMPTY_WINDOWS_ARG                                                                   \
    ARG(struct pooling, empty_windows, ARG_BOOL, "whether a window may hold padding alone", \
        .internal = true)

/* Its `run` is NULL if pooling has no loop of its own for the window. */
static tiling choose_tiles(const window *fitted) {
    enum { MIN_SLIDING_WINDOWS = 4 }; /* in a row */
    const window_axis *across = &fitted->across;
    double lanes = (double)smaller(across->count, LANES);
#ifdef ELEMENT_IS_FLOAT
    if (small_window_tile(fitted))
        return (tiling){small_window_tile(fitted), 1.5 * (double)across->stride / lanes};
#endif
    if (across->stride > 2 || across->count < MIN_SLIDING_WINDOWS ||
        larger(window_reach(across), window_most_taps(&fitted->down)) > SLIDING_REACH)
        return (tiling){NULL};
    double taps_read = (double)(window_most_taps(&fitted->down) * across->stride + across->kernel);
    return (tiling){sliding_pooling_tile,
                    (1 + 0.4 * taps_read) / lanes + 8 / (double)across->count};
}

static void set_filter(struct pooling *op, filter_kind how, const window *fitted) {
    op->filter = (struct separable){.down = pooling_map(&fitted->down, op->count_include_pad),
                                    pooling_map(&fitted->across, op->count_include_pad),
                                    how,
                                    &op->x};
}

#ifndef ELEMENT_IS_FLOAT
/* A quantised model's max pool, with channels in the lanes. */
static void pool_nhwc_bytes(const void *state, const struct nhwc_item *given) {
    const struct separable *filter = state;
    const struct nhwc_item item = *given; /* a store of bytes may alias anything */
    const window_axis down = filter->down.pooling.window, across = filter->across.pooling.window;
    for (int64_t row = item.rows.first; row < item.rows.last; row++) {
        range rows = window_taps(&down, row);
        element *y = (element *)item.y + (row - item.rows.first) * item.y_strides.row;
        for (int64_t column = item.columns.first; column < item.columns.last; column++) {
            range columns = window_taps(&across, column);
            for (int64_t channel = 0; channel < item.channels; channel += LANES) {
                vec most = {0};
                for (int64_t i = rows.first; i < rows.last; i++) {
                    const element *x = (const element *)item.x + channel +
                                       window_index(&down, row, i) * item.x_strides.row;
                    for (int64_t j = columns.first; j < columns.last; j++) {
                        int64_t at = window_index(&across, column, j) * item.x_strides.pixel;
                        most = vec_max(vec_load_up_to(x + at, item.channels - channel), most);
                    }
                }
                vec_store_up_to(y + channel, most, item.channels - channel);
            }
            y += item.y_strides.pixel;
        }
    }
}
#endif

static void plan_filter(struct pooling *op, filter_kind how, window fitted, op_plan *plan) {
    set_filter(op, how, &fitted);
    if (!has_empty_window(&fitted) && try_nhwc_filter(FIRST_MEMBER(op, filter), plan))
        return;
#ifndef ELEMENT_IS_FLOAT
    enum { MOST_TAPS = 256 };
    int64_t most = capped_product(window_most_taps(&fitted.down), window_most_taps(&fitted.across));
    if (nhwc_applies(plan) && most <= MOST_TAPS) {
        plan_nhwc(FIRST_MEMBER(FIRST_MEMBER(op, filter), nhwc), plan,
                  (nhwc_spec){pool_nhwc_bytes, 0.5 * (double)most / LANES, .pixel_ns = 3});
        return;
    }
#endif
    require_row_major(plan);
    flatten_window(&fitted);
    set_filter(op, how, &fitted);
    tiling tiles = choose_tiles(&fitted);
    bool fills_lanes =
        tiles.run && (fitted.across.count > LANES / 2 || fitted.across.size >= LANES);
    if (!fills_lanes && !has_empty_window(&fitted) &&
        try_small_planes(FIRST_MEMBER(op, filter), plan))
        return;
    if (tiles.run && !has_empty_window(&fitted))
        plan_filter_tiles(FIRST_MEMBER(op, filter), plan, tiles);
    else
        plan_separable(FIRST_MEMBER(op, filter), plan);
}

static bool plan_pooling(struct pooling *op, filter_kind how, op_plan *plan, td_error *error) {
    window fitted;
    pair size = plane_size(&op->x);
    bool may_be_empty = op->empty_windows && size.height > 0 && size.width > 0;
    if (!pooling_fit(&op->shape, size, op->ceil_mode, &fitted, error) ||
        !(may_be_empty || require_no_empty_window(&fitted, error)) ||
        !plan_planes(plan, &op->x, window_counts(&fitted), error))
        return false;
    plan->flops = (double)td_tensor_count(&plan->results[0]) *
                  (double)(window_most_taps(&fitted.down) * window_most_taps(&fitted.across));
#ifdef ELEMENT_IS_FLOAT
    if (is_global_window(&fitted)) {
        axis_set plane = 3U << (op->x.rank - 2);
        plan_reduction(FIRST_MEMBER(op, reduction), plan, plane,
                       how == FILTER_MAX ? REDUCE_MAX : REDUCE_SUM,
                       how == FILTER_MAX ? copy_totals : divide_totals);
        plan_reduced_layout(plan, plane, true);
        return true;
    }
#endif
    plan_filter(op, how, fitted, plan);
    return true;
}

static const arg_spec max_pool_args[] = {X_ARG, POOLING_ARGS(struct pooling), EMPTY_WINDOWS_ARG};

static bool plan_max_pool(void *state, op_plan *plan, td_error *error) {
    return plan_pooling(state, FILTER_MAX, plan, error);
}

DEFINE_OPERATOR(max_pool, struct pooling, max_pool_args, plan_max_pool,
                "Each window's maximum, or NaN if it holds one. Padding never wins.");

#ifdef ELEMENT_IS_FLOAT
static const arg_spec avg_pool_args[] = {X_ARG, POOLING_ARGS(struct pooling),
                                         COUNT_PADS_ARG(struct pooling), EMPTY_WINDOWS_ARG};

static bool plan_avg_pool(void *state, op_plan *plan, td_error *error) {
    return plan_pooling(state, FILTER_MEAN, plan, error);
}

DEFINE_OPERATOR(avg_pool, struct pooling, avg_pool_args, plan_avg_pool,
                "Each window's mean. What ceil_mode lets hang over the padding never counts.");
#endif
