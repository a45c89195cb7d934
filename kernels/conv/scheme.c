#include "kernels/conv/scheme.h"

enum {
    /* With fewer, the time goes to the transforms. */
    LEAST_CHANNELS = 8,
    /* With fewer, it goes to reading the filters' spectra, which are larger than the filters. */
    LEAST_TILES = 8,
};

static bool has_adjacent_taps(const window_axis *axis, int64_t count) {
    return axis->kernel == count && axis->stride == 1 && axis->dilation == 1;
}

static scheme with_points(const window *fitted, int64_t points) {
    int64_t side = points + 1 - fitted->across.kernel;
    pair tiles = {divide_up(fitted->down.count, side), divide_up(fitted->across.count, side)};
    return (scheme){side, points, tiles};
}

static int64_t tile_count(const layer *shape, const scheme *chosen) {
    return shape->images * chosen->tiles.height * chosen->tiles.width;
}

/* In products, for one pair of channels. */
static int64_t cost_of(const layer *shape, const scheme *chosen) {
    return larger(tile_count(shape, chosen), LEAST_TILES) * spectrum_size(chosen);
}

scheme scheme_of(const convolution *work) {
    const window *given = &work->shape.window;
    int64_t taps = given->across.kernel == SHORT_TAPS ? SHORT_TAPS : LONG_TAPS;
    layer shape = as_forward(work);
    if (!has_adjacent_taps(&given->down, taps) || !has_adjacent_taps(&given->across, taps) ||
        smaller(shape.inputs, shape.outputs) < LEAST_CHANNELS)
        return (scheme){0};
    scheme best = with_points(&shape.window, POINTS);
    if (taps == SHORT_TAPS && work->pass != PASS_WEIGHT_GRADIENT) {
        scheme small = with_points(&shape.window, FEW_POINTS);
        if (cost_of(&shape, &small) < cost_of(&shape, &best))
            best = small;
    }
    /* Tiles that hang far over the edge save too little. */
    int64_t direct_cost = shape.images * window_position_count(given) * taps * taps;
    bool pays =
        tile_count(&shape, &best) >= LEAST_TILES && 3 * cost_of(&shape, &best) <= 2 * direct_cost;
    return pays ? best : (scheme){0};
}
