/* Winograd's F(4, 3) along one axis: four results of a three-tap filter from six products.
 *
 * Polynomials are multiplied through their values at 0, A, -A, B, -B and infinity. With A and B
 * near each other's reciprocals, the error is several times less than with 1 and 2. */
#pragma once

#include "kernels/simd/simd.h"

enum { TAPS = 3, TILE = 4, POINTS = TILE + TAPS - 1 };

static const element POINT_A = 0.625F, POINT_B = 1.5F;

ALWAYS_INLINE vec add_scaled(vec sum, element factor, vec term) {
    return vec_fma(vec_splat(factor), term, sum);
}

/* Six cells of the input, as the factors of the six products. */
ALWAYS_INLINE void transform_cells(vec v[POINTS]) {
    const element a = POINT_A, b = POINT_B, aa = a * a, bb = b * b;
    vec even_a = add_scaled(v[4], -bb, v[2]), odd_a = add_scaled(v[3], -bb, v[1]);
    vec even_b = add_scaled(v[4], -aa, v[2]), odd_b = add_scaled(v[3], -aa, v[1]);
    v[0] = add_scaled(add_scaled(v[4], -(aa + bb), v[2]), aa * bb, v[0]);
    v[5] = add_scaled(add_scaled(v[5], -(aa + bb), v[3]), aa * bb, v[1]);
    v[1] = add_scaled(even_a, a, odd_a);
    v[2] = add_scaled(even_a, -a, odd_a);
    v[3] = add_scaled(even_b, b, odd_b);
    v[4] = add_scaled(even_b, -b, odd_b);
}

/* TAPS or TILE coefficients, as their polynomial's values at the points. */
ALWAYS_INLINE void evaluate(vec v[POINTS], int count) {
    const element a = POINT_A, b = POINT_B;
    vec even_a = add_scaled(v[0], a * a, v[2]), even_b = add_scaled(v[0], b * b, v[2]);
    vec odd_a = count == TILE ? add_scaled(v[1], a * a, v[3]) : v[1];
    vec odd_b = count == TILE ? add_scaled(v[1], b * b, v[3]) : v[1];
    v[5] = v[count - 1];
    v[1] = add_scaled(even_a, a, odd_a);
    v[2] = add_scaled(even_a, -a, odd_a);
    v[3] = add_scaled(even_b, b, odd_b);
    v[4] = add_scaled(even_b, -b, odd_b);
}

/* The transpose of `evaluate`: six products, as TAPS or TILE results. */
ALWAYS_INLINE void combine_points(vec v[POINTS], int count) {
    const element a = POINT_A, b = POINT_B;
    vec even_a = v[1] + v[2], odd_a = v[1] - v[2], even_b = v[3] + v[4], odd_b = v[3] - v[4];
    v[0] = v[0] + even_a + even_b;
    v[1] = add_scaled(odd_a * a, b, odd_b);
    v[2] = add_scaled(count == TAPS ? add_scaled(v[5], a * a, even_a) : even_a * (a * a), b * b,
                      even_b);
    v[3] = add_scaled(add_scaled(v[5], a * a * a, odd_a), b * b * b, odd_b);
}

/* Lagrange's denominators. They go with the filter's side, which is transformed least often. */
ALWAYS_INLINE void normalise(vec v[POINTS]) {
    const element aa = POINT_A * POINT_A, bb = POINT_B * POINT_B;
    v[0] *= 1 / (aa * bb);
    v[1] *= 1 / (2 * aa * (aa - bb));
    v[2] *= 1 / (2 * aa * (aa - bb));
    v[3] *= 1 / (2 * bb * (bb - aa));
    v[4] *= 1 / (2 * bb * (bb - aa));
}

ALWAYS_INLINE void load_points(vec v[POINTS], const element *from, int64_t step, int count) {
    UNROLL
    for (int i = 0; i < count; i++)
        v[i] = vec_load(from + i * step);
}

ALWAYS_INLINE void store_points(element *to, int64_t step, const vec v[POINTS], int count) {
    UNROLL
    for (int i = 0; i < count; i++)
        vec_store(to + i * step, v[i]);
}
