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
