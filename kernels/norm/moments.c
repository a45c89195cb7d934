#include "kernels/norm/moments.h"

#include "kernels/simd/overflow.h"

ALWAYS_INLINE vec from_pivot(pass_operands in) {
    return in.x - in.pivot;
}

ALWAYS_INLINE vec squared_deviation(pass_operands in) {
    vec deviation = in.x - in.pivot - in.offset;
    return deviation * deviation;
}

/* The squares of deviations below this may have underflowed. It is 0 where eps hides that. */
static element least_deviation(double eps) {
    const element least = (element)(ELEMENT_BYTES == 4 ? 0x1p-40 : 0x1p-488);
    return eps < least * least ? least : 0;
}

/* Measures a line again, in a wider type, after its sums have overflowed or underflowed. */
static void measure_wide(const struct line_block *block, int64_t line, bool about_mean) {
    const element *x = block->x + (block->is_columns ? line : block->row_offsets[line]);
    int64_t stride = block->is_columns ? block->x_stride : 1;
    wide_element mean = 0, squares = 0, length = (wide_element)block->length;
    for (int64_t i = 0; about_mean && i < block->length; i++)
        mean += x[i * stride];
    mean /= length;
    for (int64_t i = 0; i < block->length; i++)
        squares += (x[i * stride] - mean) * (x[i * stride] - mean);
    if (!isfinite(squares))
        return;
    block->stats->pivot[line] = narrowed(mean);
    block->stats->offset[line] = (element)(mean - narrowed(mean));
    block->stats->sum[line] = narrowed((wide_element)sqrtl(squares / length));
}

static void measure_deviations(const struct normalization *normalization, struct line_block *block,
                               bool about_mean) {
    const element least = least_deviation(normalization->eps);
    element *sums = block->stats->sum;
    reduce_lines(block, squared_deviation, vec_plus, 0, PASS_PREFETCHES, false, sums);
    for (int64_t i = 0; i < block->lines; i += LANES)
        vec_store(sums + i, vec_sqrt(vec_load(sums + i) / (element)block->length));
    for (int64_t line = 0; line < block->lines; line++) {
        if (!isfinite(sums[line]) || sums[line] < least)
            measure_wide(block, line, about_mean);
    }
}

void measure_moments(const void *state, struct line_block *block) {
    struct line_stats *stats = block->stats;
    if (block->is_columns) {
        memcpy(stats->pivot, block->x, (size_t)block->lines * ELEMENT_BYTES);
    } else {
        for (int64_t row = 0; row < block->lines; row++)
            stats->pivot[row] = block->x[block->row_offsets[row]];
    }
    reduce_lines(block, from_pivot, vec_plus, 0, PASS_PLAIN, false, stats->offset);
    for (int64_t i = 0; i < block->lines; i += LANES)
        vec_store(stats->offset + i, vec_load(stats->offset + i) / (element)block->length);
    measure_deviations(state, block, true);
}

void measure_squares(const void *state, struct line_block *block) {
    for (int64_t i = 0; i < block->lines; i += LANES) {
        vec_store(block->stats->pivot + i, vec_splat(0));
        vec_store(block->stats->offset + i, vec_splat(0));
    }
    measure_deviations(state, block, false);
}

/* The pairwise update of Chan, Golub and LeVeque. The pivot moves to the element nearest the mean.
 */
line_summary merge_moments(line_summary a, line_summary b) {
    wide_element count = a.count + b.count, share = b.count / count;
    wide_element delta = ((wide_element)b.pivot - a.pivot) + (b.offset - a.offset);
    wide_element offset = a.offset + delta * share, pivot = narrowed(a.pivot + offset);
    wide_element variance =
        (1 - share) * a.sum * a.sum + share * b.sum * b.sum + (1 - share) * share * delta * delta;
    return (line_summary){(double)pivot, (double)((a.pivot - pivot) + offset),
                          (double)sqrtl(variance), (double)count};
}

void standardise(const struct line_block *block, double eps) {
    struct line_stats *stats = block->stats;
    const element least = least_deviation(eps);
    for (int64_t i = 0; i < block->lines; i += LANES) {
        vec deviation = vec_load(stats->sum + i), pivot = vec_load(stats->pivot + i);
        vec root = vec_sqrt(deviation * deviation + (element)eps);
        for (int lane = 0; least > 0 && lane < LANES; lane++) {
            if (root[lane] < least)
                root[lane] = (element)hypot(deviation[lane], sqrt(eps));
        }
        vec scale = 1 / vec_select((mask)(root <= LARGEST), root, deviation);
        /* Where subtracting the pivot could overflow, it becomes part of the shift. */
        vec moved = vec_keep((mask)(deviation > LARGEST * (element)0x1p-21), pivot);
        vec_store(stats->pivot + i, pivot - moved);
        vec_store(stats->scale + i, vec_plain_nan(scale));
        vec_store(stats->shift + i, vec_plain_nan(-(vec_load(stats->offset + i) + moved) * scale));
    }
}

ALWAYS_INLINE vec affine(pass_operands in) {
    vec y = vec_fma(in.x - in.pivot, in.scale, in.shift);
    if (in.weight)
        y *= load_per_step(in.weight, in);
    return in.bias ? y + load_per_step(in.bias, in) : y;
}

void map_affine(const struct line_block *block) {
    map_lines(block, affine);
}

bool check_eps(double eps, td_error *error) {
    return (eps >= 0 && eps <= LARGEST) ||
           td_fail(error, TD_INVALID_ARGUMENT, "eps: expected 0 to %g, got %g", (double)LARGEST,
                   eps);
}
