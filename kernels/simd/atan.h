/* The inverse trigonometric functions of vectors. All three are an angle from its two legs. */
#pragma once

#include "kernels/simd/exp.h"

#include <math.h>

/* The angle, up to a right one, whose tangent is opposite / adjacent. Neither is negative. */
ALWAYS_INLINE vec angle_of_legs(vec opposite, vec adjacent) {
    mask steep = (mask)(opposite > adjacent);
    vec t = vec_select(steep, adjacent, opposite) / vec_select(steep, opposite, adjacent);
    vec square = t * t, angle = vec_fma(POLYNOMIAL(atan, square), square * t, t);
    return vec_select(steep, (element)M_PI_2 - angle, angle);
}

ALWAYS_INLINE vec vec_atan(vec x) {
    return vec_copysign(angle_of_legs(vec_abs(x), vec_splat(1)), x);
}

ALWAYS_INLINE vec vec_asin(vec x) {
    return vec_copysign(angle_of_legs(vec_abs(x), vec_sqrt((1 - x) * (1 + x))), x);
}

ALWAYS_INLINE vec vec_acos(vec x) {
    vec angle = angle_of_legs(vec_sqrt((1 - x) * (1 + x)), vec_abs(x));
    return vec_select((mask)(x < 0), (element)M_PI - angle, angle);
}
