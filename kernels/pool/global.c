#include "kernels/pool/global.h"

#include "kernels/separable/sum_or_max.h"
#include "kernels/simd/runs.h"

/* Small planes go LANES at a time, and one transposition does the work of reducing each plane's
 * vector on its own. Spare lanes repeat the last of `count` planes. */
ALWAYS_INLINE vec pool_planes(bool mean, const element *x, int64_t area, int64_t count,
                              element scale) {
    /* The first vector holds the elements that do not make up a whole one. */
    int64_t odd = (area - 1) % LANES + 1;
    vec totals[LANES];
    UNROLL
    for (int64_t i = 0; i < LANES; i++) {
        totals[i] = vec_load(x + smaller(i, count - 1) * area);
        if (mean)
            totals[i] = (vec)((mask)(totals[i] * scale) & mask_first(odd));
    }
    for (int64_t done = odd; done < area; done += LANES) {
        prefetch_bytes(x + (area + done) * LANES, LANES * VECTOR_BYTES);
        UNROLL
        for (int64_t i = 0; i < LANES; i++)
            totals[i] = next_tap(!mean, totals[i],
                                 vec_load(x + smaller(i, count - 1) * area + done), scale);
    }
    vec_transpose(totals);
    vec total = totals[0];
    UNROLL
    for (int i = 1; i < LANES; i++)
        total = sum_or_max(mean, total, totals[i]);
    return mean ? mean_of(total, vec_splat((element)area * scale)) : total;
}

ALWAYS_INLINE void pool_tile(bool mean, const struct separable *filter, const struct tile *tile) {
    int64_t area = filter->across.sources;
    element scale = (element)mean_scale(filter);
    const element *x = tile->sources[0];
    element *y = tile->output;
    int64_t plane = 0, count = tile->planes;
    for (; plane + LANES <= count; plane += LANES)
        vec_store(y + plane, pool_planes(mean, x + plane * area, area, LANES, scale));
    if (plane < count)
        vec_store_first(y + plane, pool_planes(mean, x + plane * area, area, count - plane, scale),
                        count - plane);
}

void global_pooling_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    if (is_mean(filter))
        pool_tile(true, filter, tile);
    else
        pool_tile(false, filter, tile);
}

/* Channels last, K runs over the pixels. They go in blocks, so that the sums are blocked too, and
 * each pass over a vector of channels finds the block in the first-level cache. */
enum { BLOCK_PIXELS = 32, MAX_SPLIT_PIXELS = 1 << 14, UNROLLED = 4 };

ALWAYS_INLINE vec sum_pixels(const element *x, int64_t stride, int64_t pixels, int64_t lanes) {
    vec sums[UNROLLED] = {0};
    int64_t pixel = 0;
    for (; pixel + UNROLLED <= pixels; pixel += UNROLLED) {
        UNROLL
        for (int i = 0; i < UNROLLED; i++)
            sums[i] += vec_load_up_to(x + (pixel + i) * stride, lanes);
    }
    for (; pixel < pixels; pixel++)
        sums[0] += vec_load_up_to(x + pixel * stride, lanes);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static void nhwc_mean_item(const void *state, const struct work_item *item) {
    const struct separable *filter = state;
    int64_t stride = filter->source_strides.pixel, channels = length_of(item->box.columns);
    vec share = vec_splat((element)(1 / (double)filter->split_k.partition.k));
    const element *x = (const element *)item->inputs[0] +
                       item->box.images.first * filter->source_strides.image +
                       item->box.columns.first;
    vec *means = (void *)item->scratch;
    memset(means, 0, (size_t)round_up(channels, LANES) * ELEMENT_BYTES);
    for (int64_t pixel = item->k.first; pixel < item->k.last; pixel += BLOCK_PIXELS) {
        int64_t pixels = smaller(BLOCK_PIXELS, item->k.last - pixel);
        for (int64_t i = 0; i < channels; i += LANES) {
            const element *from = x + pixel * stride + i;
            vec sums = channels - i >= LANES ? sum_pixels(from, stride, pixels, LANES)
                                             : sum_pixels(from, stride, pixels, channels - i);
            means[i / LANES] = vec_fma(sums, share, means[i / LANES]);
        }
    }
    for (int64_t i = 0; i < channels; i += LANES)
        vec_store_up_to(item->output + i, vec_plain_nan(means[i / LANES]), channels - i);
}

/* A pixel's fixed cost stands for reading memory out of order, and from another core's cache. */
static double nhwc_mean_ns(const void *state, const extents *size, int64_t k) {
    (void)state;
    return 60 + (double)k * (2 + 0.008 * ELEMENT_BYTES * (double)size->columns);
}

bool try_nhwc_global_mean(struct separable *filter, op_plan *plan) {
    enum { MAX_CHANNELS = 4096, CHANNEL_ALIGNMENT = 64 };
    if (!nhwc_applies(plan))
        return false;
    const int64_t *shape = filter->source->shape;
    nhwc_strides strides = nhwc_strides_of(plan->inputs[0].strides);
    if (shape[3] == 1)
        strides.pixel = strides.row;
    if (shape[2] > 1 && strides.row != shape[3] * strides.pixel)
        return false;
    filter->source_strides = strides;
    partition_spec grid = {.shape = {{shape[0], 1, 1, 1, shape[1]}},
                           .max = {.images = 1, .columns = MAX_CHANNELS},
                           .align = {.columns = CHANNEL_ALIGNMENT},
                           .k = shape[2] * shape[3],
                           .max_k = MAX_SPLIT_PIXELS,
                           .cost = nhwc_mean_ns};
    plan_split_k(&filter->split_k, plan, &grid, (split_k_spec){nhwc_mean_item});
    return true;
}
