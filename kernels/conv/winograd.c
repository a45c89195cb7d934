#include "kernels/conv/winograd.h"

enum {
    MIN_CHANNELS = 8,      /* with fewer, the time goes to the transforms */
    MAX_PADDING = 1 << 16, /* so that no offset into the padding overflows */
};

static bool has_taps_of(const window_axis *axis, const struct winograd_variant *variant) {
    return axis->kernel == variant->taps && axis->stride == variant->stride &&
           axis->dilation == 1 && larger(axis->before, axis->after) <= MAX_PADDING;
}

int choose_variant(conv_shape shape, const op_plan *plan, winograd_options options) {
    if (plan->batch_invariant)
        shape.images = 1;
    int64_t filters = shape.out_channels;
    double best_ns = 0.9 * cold_gemm_ns(options.plain, shape.images * options.positions, filters,
                                        filter_size(&shape));
    int best = -1;
    for (int variant = 0; variant < VARIANT_COUNT && shape.in_channels >= MIN_CHANNELS; variant++) {
        if (!has_taps_of(&shape.window.down, &winograd_variants[variant]) ||
            !has_taps_of(&shape.window.across, &winograd_variants[variant]) ||
            !options.suits(&shape, variant, options.context))
            continue;
        int64_t tiles = tile_count(&shape, variant);
        double ns = tiles_ns(*options.winograd, &shape, variant, tiles, filters) +
                    (double)tiles * input_ns(options.winograd, variant, shape.in_channels);
        if (ns < best_ns) {
            best_ns = ns;
            best = variant;
        }
    }
    return best;
}

ALWAYS_INLINE void filter_axis(struct winograd_variant variant, vec v[POINTS]) {
    vec middle = v[1];
    if (variant.stride == 2)
        v[1] = v[2];
    evaluate(v, variant.stride == 2 ? 2 : variant.taps, variant.filter_points);
    normalise(v, variant.filter_points);
    if (variant.stride == 2)
        v[EVEN_POINTS] = middle;
}

ALWAYS_INLINE void transform_vector(struct winograd_variant variant, element *to,
                                    int64_t point_stride, const element *from, pair tap_strides,
                                    weight_statistics *statistics) {
    int points = variant.filter_points;
    weight_statistics so_far = *statistics;
    vec half[POINTS][POINTS];
    UNROLL
    for (int64_t column = 0; column < variant.taps; column++) {
        vec v[POINTS];
        load_points(v, from + column * tap_strides.width, tap_strides.height, variant.taps);
        UNROLL
        for (int row = 0; row < variant.taps; row++)
            add_weights(&so_far, v[row]);
        filter_axis(variant, v);
        store_points((element *)&half[0][column], (int64_t)POINTS * LANES, v, points);
    }
    *statistics = so_far;
    UNROLL
    for (int64_t row = 0; row < points; row++) {
        filter_axis(variant, half[row]);
        store_points(to + row * points * point_stride, point_stride, half[row], points);
    }
}

void transform_filters(int variant, element *to, int64_t point_stride, filter_taps from,
                       weight_statistics statistics[NR_VECTORS]) {
    for (int64_t j = 0; j < from.width; j += LANES)
        WITH_VARIANT(variant, transform_vector, to + j, point_stride, from.data + j,
                     from.tap_strides, &statistics[j / LANES])
}
