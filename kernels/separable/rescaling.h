/* A filter's sums may overflow on the way to a result that is within range. Work in which the
 * processor reports an overflow is therefore run again with smaller weights, and gives the outputs
 * that were not finite. Scaling down from the start would cost tiny values their digits. */
#pragma once

#include "kernels/separable/filter.h"
#include "kernels/simd/overflow.h"

#include <fenv.h>

/* Whether any arithmetic has overflowed on this thread since the last call. */
static inline bool take_overflow(void) {
    bool has_overflowed = fetestexcept(FE_OVERFLOW);
    if (has_overflowed)
        feclearexcept(FE_OVERFLOW);
    return has_overflowed;
}

/* The filter with weights so small that no sum of finite values overflows. */
static inline struct separable scaled_down(const struct separable *filter) {
    struct separable scaled = *filter;
    scaled.down.halvings = ilogb((double)filter->down.max_taps) + 3;
    scaled.across.halvings = ilogb((double)filter->across.max_taps) + 3;
    return scaled;
}

#ifdef ELEMENT_IS_FLOAT
/* `redone` is what the filter `scaled` gives for the same outputs. */
static inline void replace_non_finite(element *y, const element *redone, int64_t count,
                                      const struct separable *scaled) {
    wide_element factor = ldexp(1, scaled->down.halvings + scaled->across.halvings);
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(y[i]) && !isnan(redone[i]))
            y[i] = narrowed(redone[i] * factor);
    }
}
#endif
