#include "kernels/conv/nchw/winograd_variant.h"

enum {
    /* With fewer, the time goes to the transforms. */
    MIN_CHANNELS = 8,
    /* With fewer, it goes to reading the transformed filters, which are larger than the filters. */
    MIN_TILES = 8,
};

static bool has_adjacent_taps(const window_axis *axis, int64_t count) {
    return axis->kernel == count && axis->stride == 1 && axis->dilation == 1;
}

static winograd_variant with_points(const window *fitted, int64_t points) {
    int64_t side = points + 1 - fitted->across.kernel;
    pair tiles = {divide_up(fitted->down.count, side), divide_up(fitted->across.count, side)};
    return (winograd_variant){side, points, tiles};
}

static int64_t tile_count(const conv_shape *shape, const winograd_variant *variant) {
    return shape->images * variant->tiles.height * variant->tiles.width;
}

/* In products, for one pair of channels. */
static int64_t cost_of(const conv_shape *shape, const winograd_variant *variant) {
    return larger(tile_count(shape, variant), MIN_TILES) * point_count(variant);
}

winograd_variant choose_variant(const struct convolution *conv) {
    const window *given = &conv->shape.window;
    int64_t taps = given->across.kernel == SHORT_TAPS ? SHORT_TAPS : LONG_TAPS;
    conv_shape shape = as_forward(conv);
    if (!has_adjacent_taps(&given->down, taps) || !has_adjacent_taps(&given->across, taps) ||
        smaller(shape.in_channels, shape.out_channels) < MIN_CHANNELS)
        return (winograd_variant){0};
    winograd_variant best = with_points(&shape.window, POINTS);
    if (taps == SHORT_TAPS && conv->pass != PASS_WEIGHT_GRADIENT) {
        winograd_variant small = with_points(&shape.window, FEW_POINTS);
        if (cost_of(&shape, &small) < cost_of(&shape, &best))
            best = small;
    }
    /* Tiles that hang far over the edge save too little. */
    int64_t direct_cost = shape.images * window_position_count(given) * taps * taps;
    bool pays =
        tile_count(&shape, &best) >= MIN_TILES && 3 * cost_of(&shape, &best) <= 2 * direct_cost;
    return pays ? best : (winograd_variant){0};
}
