/* Winograd's transforms along one axis. Six products give a tile of four results for a filter of
 * three taps, or of two results for one of five. Four give two results for three taps.
 *
 * Polynomials are multiplied through their values at 0, A, -A, B, -B and infinity. With A and B
 * near each other's reciprocals, the error is several times less than with 1 and 2. Four points
 * leave out B and -B. */
#pragma once

#include "kernels/simd/pin.h"

enum { POINTS = 6, FEW_POINTS = 4, SHORT_TAPS = 3, LONG_TAPS = 5, SHORT_TILE = 2, LONG_TILE = 4 };

static const element POINT_A = 0.625F, POINT_B = 1.5F;

ALWAYS_INLINE vec add_scaled(vec sum, element factor, vec addend) {
    return vec_fma(vec_splat(factor), addend, sum);
}

/* The input transform, in place. */
ALWAYS_INLINE void transform_input(vec v[POINTS], int points) {
    const element a = POINT_A, b = POINT_B, aa = a * a, bb = b * b;
    if (points == FEW_POINTS) {
        vec even = v[2], odd = v[1];
        v[0] = add_scaled(even, -aa, v[0]);
        v[3] = add_scaled(v[3], -aa, odd);
        v[1] = add_scaled(even, a, odd);
        v[2] = add_scaled(even, -a, odd);
        return;
    }
    vec even_a = add_scaled(v[4], -bb, v[2]), odd_a = add_scaled(v[3], -bb, v[1]);
    vec even_b = add_scaled(v[4], -aa, v[2]), odd_b = add_scaled(v[3], -aa, v[1]);
    v[0] = add_scaled(add_scaled(v[4], -(aa + bb), v[2]), aa * bb, v[0]);
    v[5] = add_scaled(add_scaled(v[5], -(aa + bb), v[3]), aa * bb, v[1]);
    v[1] = add_scaled(even_a, a, odd_a);
    v[2] = add_scaled(even_a, -a, odd_a);
    v[3] = add_scaled(even_b, b, odd_b);
    v[4] = add_scaled(even_b, -b, odd_b);
}

/* The even or the odd coefficients, as a polynomial in `square`. */
ALWAYS_INLINE vec every_other_coefficient(const vec v[POINTS], int first, int count,
                                          element square) {
    int last = count - 1 - (count - 1 - first) % 2;
    vec sum = v[last];
    UNROLL
    for (int i = last - 2; i >= first; i -= 2)
        sum = add_scaled(v[i], square, sum);
    return sum;
}

/* The taps of a filter or the pixels of a tile, as their polynomial's values at the points. */
ALWAYS_INLINE void evaluate(vec v[POINTS], int count, int points) {
    const element a = POINT_A, b = POINT_B;
    vec even_a = every_other_coefficient(v, 0, count, a * a),
        odd_a = every_other_coefficient(v, 1, count, a * a);
    vec even_b = every_other_coefficient(v, 0, count, b * b),
        odd_b = every_other_coefficient(v, 1, count, b * b);
    v[points - 1] = v[count - 1];
    v[1] = add_scaled(even_a, a, odd_a);
    v[2] = add_scaled(even_a, -a, odd_a);
    if (points == FEW_POINTS)
        return;
    v[3] = add_scaled(even_b, b, odd_b);
    v[4] = add_scaled(even_b, -b, odd_b);
}

/* The transpose of `evaluate`: the products, as `count` results. */
ALWAYS_INLINE void transform_output(vec v[POINTS], int count, int points) {
    if (points == FEW_POINTS) {
        v[0] += v[1] + v[2];
        v[1] = add_scaled(v[3], POINT_A, v[1] - v[2]);
        return;
    }
    vec at_a[] = {v[1] + v[2], v[1] - v[2]}, at_b[] = {v[3] + v[4], v[3] - v[4]};
    element a = 1, b = 1;
    v[0] = v[0] + at_a[0] + at_b[0];
    UNROLL
    for (int i = 1; i < count; i++) {
        a *= POINT_A;
        b *= POINT_B;
        vec sum = i + 1 == count ? add_scaled(v[5], a, at_a[i % 2]) : at_a[i % 2] * a;
        v[i] = add_scaled(sum, b, at_b[i % 2]);
    }
}

/* Lagrange's denominators. They go with the filter's side, which is transformed least often. */
ALWAYS_INLINE void normalise(vec v[POINTS], int points) {
    const element aa = POINT_A * POINT_A, bb = POINT_B * POINT_B;
    if (points == FEW_POINTS) {
        v[0] *= -1 / aa;
        v[1] *= 1 / (2 * aa);
        v[2] *= 1 / (2 * aa);
        return;
    }
    v[0] *= 1 / (aa * bb);
    v[1] *= 1 / (2 * aa * (aa - bb));
    v[2] *= 1 / (2 * aa * (aa - bb));
    v[3] *= 1 / (2 * bb * (bb - aa));
    v[4] *= 1 / (2 * bb * (bb - aa));
}

ALWAYS_INLINE void load_points(vec v[POINTS], const element *from, int64_t stride, int count) {
    UNROLL
    for (int i = 0; i < count; i++) {
        v[i] = vec_load(from + i * stride);
        PIN(v[i]);
    }
}

ALWAYS_INLINE void store_points(element *to, int64_t stride, const vec v[POINTS], int count) {
    UNROLL
    for (int i = 0; i < count; i++)
        vec_store(to + i * stride, v[i]);
}
