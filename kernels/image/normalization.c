#include "kernels/image/normalization.h"

#include <inttypes.h>
#include <math.h>

static bool check_list(const char *name, number_list list, const td_tensor *picture,
                       bool is_divisor, td_error *error) {
    int64_t channels = picture->rank > 2 ? picture->shape[picture->rank - 3] : 1;
    if (list.count != 1 && list.count != (size_t)channels)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: expected one number, or %" PRId64
                       " for the shape %s as [..., channels, height, width]; got %zu",
                       name, channels, td_shape_phrase(picture).string, list.count);
    for (size_t i = 0; i < list.count; i++) {
        float number = (float)list.items[i];
        if (!isfinite(number) || (is_divisor && number == 0))
            return td_fail(error, TD_INVALID_ARGUMENT, "%s: expected a finite float32%s, got %g",
                           name, is_divisor ? " other than 0" : "", list.items[i]);
    }
    return true;
}

bool check_normalization(number_list mean, number_list std, const td_tensor *picture,
                         td_error *error) {
    return check_list("mean", mean, picture, false, error) &&
           check_list("std", std, picture, true, error);
}
