#include "kernels/image/normalization.h"
#include "kernels/resize/pixels.h"
#include "kernels/resize/resize_map.h"
#include "kernels/simd/bytes.h"

struct normalize {
    struct pixel_resizer pixels; /* for interleaved bytes */
    td_tensor x;
    normalization scaling;
};

static const arg_spec normalize_args[] = {
    TENSOR_ARG(struct normalize, x, "pictures, as [..., channels, height, width]", .least_rank = 3,
               .strided = true),
    ARG_IN(struct normalize, scaling, mean, ARG_NUMBERS,
           "to subtract: one, or one for each channel"),
    ARG_IN(struct normalize, scaling, std, ARG_NUMBERS,
           "to divide by: one, or one for each channel", .fallback = 1),
};

ALWAYS_INLINE vec load_values(bool from_bytes, const void *x, int64_t index, int64_t count) {
    return from_bytes ? vec_load_bytes((const uint8_t *)x + index, count)
                      : vec_load_up_to((const element *)x + index, count);
}

ALWAYS_INLINE void normalize_planes(bool from_bytes, const struct normalize *op,
                                    const struct tile *tile) {
    int64_t channels = op->x.shape[op->x.rank - 3], channel = tile->plane % channels;
    int64_t length = tile->rows * tile->columns;
    for (int64_t start = 0; start < tile->count; start += length) {
        element mean = number_for_channel(op->scaling.mean, channel);
        element std = number_for_channel(op->scaling.std, channel);
        element *y = (element *)tile->output + start;
        const void *x = tile->sources[0];
        int64_t i = 0, first = tile->within + start;
        for (; i + LANES <= length; i += LANES)
            vec_store(y + i, (load_values(from_bytes, x, first + i, LANES) - mean) / std);
        if (i < length)
            vec_store_first(y + i, (load_values(from_bytes, x, first + i, length - i) - mean) / std,
                            length - i);
        channel = channel + 1 == channels ? 0 : channel + 1;
    }
}

static void normalize_tile(const void *state, const struct tile *tile) {
    const struct normalize *op = state;
    if (op->x.dtype == TD_UINT8)
        normalize_planes(true, op, tile);
    else
        normalize_planes(false, op, tile);
}

static bool plan_normalize(void *state, op_plan *plan, td_error *error) {
    struct normalize *op = state;
    if (!check_normalization(op->scaling.mean, op->scaling.std, &op->x, error))
        return false;
    plan_same_shape(plan, &op->x);
    plan->results[0].dtype = TD_FLOAT32;
    pair size = plane_size(&op->x);
    if (op->x.dtype == TD_UINT8 && td_tensor_count(&op->x) > 0 &&
        has_interleaved_pixels(&plan->inputs[0])) {
        const resize_args copy = {RESIZE_NEAREST};
        op->pixels = (struct pixel_resizer){resize_map(&copy, size.height, size.height, 0),
                                            resize_map(&copy, size.width, size.width, 0),
                                            .scaling = op->scaling};
        plan_pixel_resizer(FIRST_MEMBER(op, pixels), plan);
        return true;
    }
    require_row_major(plan);
    double element_ns = 0.2 + 5 / (double)larger(size.height * size.width, 1);
    plan_tiles(plan, (tiling){normalize_tile, element_ns, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(normalize, struct normalize, normalize_args, plan_normalize,
                "(x - mean) / std for each channel, as float32.");
