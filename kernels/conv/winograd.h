/* What the NCHW and the NHWC form of Winograd's convolution share: the variants, the estimate that
 * chooses one, and the transform of the filters.
 *
 * A transformed tile has a value at each of points x points places, for each channel. At each
 * point, the tiles' values times the filters' is one GEMM over the input channels. */
#pragma once

#include "kernels/conv/conv_shape.h"
#include "kernels/conv/winograd_checks.h"
#include "kernels/conv/winograd_transforms.h"
#include "kernels/gemm/kernel.h"

/* The same along both axes: `points` inputs give `tile` outputs, by as many multiplications. */
struct winograd_variant {
    int taps, stride, tile, points;
    int filter_points; /* all later points share the filter's value at the last of these */
};

enum { F4_3, F2_3, F2_5, F4_3_STRIDE_2, VARIANT_COUNT };

/* With a stride of 2, the outer taps meet only even inputs, and are F(4, 2) at five points. The
 * middle tap multiplies the four odd inputs as they are. */
static const struct winograd_variant winograd_variants[VARIANT_COUNT] = {
    [F4_3] = {3, 1, 4, 6, 6},
    [F2_3] = {3, 1, 2, 4, 4},
    [F2_5] = {5, 1, 2, 6, 6},
    [F4_3_STRIDE_2] = {3, 2, 4, 9, 6},
};

enum { EVEN_POINTS = 5, MAX_TILES = 48 /* in an item */ };

/* Calls a body with its variant as a constant. */
#define WITH_VARIANT(variant, body, ...)                     \
    switch (variant) {                                       \
    case F4_3:                                               \
        body(winograd_variants[F4_3], __VA_ARGS__);          \
        break;                                               \
    case F2_3:                                               \
        body(winograd_variants[F2_3], __VA_ARGS__);          \
        break;                                               \
    case F2_5:                                               \
        body(winograd_variants[F2_5], __VA_ARGS__);          \
        break;                                               \
    default:                                                 \
        body(winograd_variants[F4_3_STRIDE_2], __VA_ARGS__); \
    }

/* For each point, a matrix with a row for each tile, and channels padded to whole vectors. */
typedef struct {
    element *data;
    int64_t point_stride, tile_stride;
} tile_matrices;

static inline tile_matrices matrices_at(element *data, int64_t tiles, int64_t channels) {
    int64_t tile_stride = channels > NR ? odd_stride(channels) : round_up(channels, LANES);
    return (tile_matrices){data, odd_stride(tiles * tile_stride), tile_stride};
}

static inline int64_t point_count(int variant) {
    return (int64_t)winograd_variants[variant].points * winograd_variants[variant].points;
}

/* The tiles of one image. They are numbered through images, rows and columns. */
static inline pair tile_grid(const conv_shape *shape, int variant) {
    int64_t tile = winograd_variants[variant].tile;
    return (pair){divide_up(shape->window.down.count, tile),
                  divide_up(shape->window.across.count, tile)};
}

static inline int64_t tile_count(const conv_shape *shape, int variant) {
    pair grid = tile_grid(shape, variant);
    return shape->images * grid.height * grid.width;
}

/* Estimates the input or the output transform of one tile. */
static inline double transform_ns(int variant, int64_t channels) {
    return 0.9 * (double)(point_count(variant) * divide_up(channels, LANES));
}

/* The kernel of the GEMMs at the points, and that of the plain algorithm which they compete with.
 */
typedef struct {
    const struct gemm_kernel *winograd, *plain;
    int64_t positions; /* of each image, that the plain algorithm computes */
    bool (*suits)(const conv_shape *shape, int variant, const void *context);
    const void *context;
} winograd_options;

/* Estimates the input transform of one tile, with any quantising. */
static inline double input_ns(const struct gemm_kernel *kernel, int variant, int64_t channels) {
    return transform_ns(variant, channels) * (kernel->pack_a ? 2 : 1);
}

/* Estimates the GEMMs and the output transform for some tiles and filters. */
static inline double tiles_ns(struct gemm_kernel kernel, const conv_shape *shape, int variant,
                              int64_t tiles, int64_t filters) {
    kernel.pack_a = NULL;
    return (double)point_count(variant) *
               (cold_gemm_ns(&kernel, tiles, filters, shape->in_channels) + 10) +
           (double)tiles * transform_ns(variant, filters);
}

/* Returns the quickest variant that suits, or -1 if none is clearly quicker than a plain GEMM. */
int choose_variant(conv_shape shape, const op_plan *plan, winograd_options options)
    PER_VARIANT(choose_variant);

/* The weights of up to NR filters for one input channel, with a filter in each lane. */
typedef struct {
    const element *data;
    pair tap_strides;
    int64_t width; /* a multiple of LANES */
} filter_taps;

/* Transforms them, and adds them to the statistics of each vector of filters. */
void transform_filters(int variant, element *to, int64_t point_stride, filter_taps from,
                       weight_statistics statistics[NR_VECTORS]) PER_VARIANT(transform_filters);
