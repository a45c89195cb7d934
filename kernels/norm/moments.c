#include "kernels/norm/moments.h"

ALWAYS_INLINE vec from_pivot(pass_operands in) {
    return in.x - in.pivot;
}

ALWAYS_INLINE vec squared_deviation(pass_operands in) {
    vec deviation = in.x - in.pivot - in.offset;
    return deviation * deviation;
}

static void sum_squared_deviations(struct line_block *block) {
    reduce_lines(block, squared_deviation, vec_plus, 0, PASS_PREFETCHES, false, block->stats->sum);
}

void measure_moments(const void *state, struct line_block *block) {
    (void)state;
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
    sum_squared_deviations(block);
}

void measure_squares(const void *state, struct line_block *block) {
    (void)state;
    for (int64_t i = 0; i < block->lines; i += LANES) {
        vec_store(block->stats->pivot + i, vec_splat(0));
        vec_store(block->stats->offset + i, vec_splat(0));
    }
    sum_squared_deviations(block);
}

/* The pairwise update of Chan, Golub and LeVeque. The pivot moves to the element nearest the mean.
 */
line_summary merge_moments(line_summary a, line_summary b) {
    double count = a.count + b.count, share = b.count / count;
    double delta = (b.pivot - a.pivot) + (b.offset - a.offset), offset = a.offset + delta * share;
    double pivot = (element)(a.pivot + offset);
    return (line_summary){pivot, (a.pivot - pivot) + offset,
                          a.sum + b.sum + delta * delta * a.count * share, count};
}

void standardise(const struct line_block *block, int64_t count, double eps) {
    struct line_stats *stats = block->stats;
    for (int64_t i = 0; i < block->lines; i += LANES) {
        vec scale = 1 / vec_sqrt(vec_load(stats->sum + i) / (element)count + (element)eps);
        vec_store(stats->scale + i, vec_plain_nan(scale));
        vec_store(stats->shift + i, vec_plain_nan(-vec_load(stats->offset + i) * scale));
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
    return eps >= 0 || td_fail(error, TD_INVALID_ARGUMENT, "eps: expected at least 0, got %g", eps);
}
