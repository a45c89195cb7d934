#include "kernels/scalar.h"

#include <math.h>
#include <string.h>

static bool store_float16(double number, void *to) {
    enum {
        MANTISSA_BITS = 10,
        MIN_EXPONENT = -14,
        INFINITE = 0x7c00,
        QUIET = 0x200,
        SIGN = 0x8000
    };
    double bits = isnan(number) ? INFINITE | QUIET : INFINITE;
    if (isfinite(number)) {
        /* The leading 1 of a normal number, and any carry from rounding, add to the exponent. */
        int exponent = ilogb(fmax(fabs(number), ldexp(1, MIN_EXPONENT)));
        bits = ldexp(exponent - MIN_EXPONENT, MANTISSA_BITS) +
               nearbyint(ldexp(fabs(number), MANTISSA_BITS - exponent));
        if (bits >= INFINITE)
            return false;
    }
    uint16_t half = (uint16_t)((int)bits | (signbit(number) ? SIGN : 0));
    memcpy(to, &half, sizeof half);
    return true;
}

/* Tensors are little-endian, so a narrow integer is the first bytes of a wide one. */
static bool store_integer(td_dtype dtype, const attribute *given, void *to) {
    size_t bytes = td_dtype_size(dtype);
    bool is_signed = dtype != TD_BOOL8 && dtype != TD_UINT8 && dtype != TD_UINT16;
    double number = given->number;
    double limit = ldexp(1, dtype == TD_BOOL8 ? 1 : 8 * (int)bytes - is_signed);
    /* As a double, the largest int64 is 2^63, so the bits decide there. */
    bool is_below = number < limit || (bytes == 8 && number == limit && given->bits <= INT64_MAX);
    if (number != trunc(number) || !is_below || number < (is_signed ? -limit : 0))
        return false;
    memcpy(to, &given->bits, bytes);
    return true;
}

bool scalar_store(td_dtype dtype, attribute given, void *to) {
    double number = given.number;
    float single = (float)number;
    switch (dtype) {
    case TD_FLOAT64:
        memcpy(to, &number, sizeof number);
        return true;
    case TD_FLOAT32:
        memcpy(to, &single, sizeof single);
        return isfinite(single) || !isfinite(number);
    case TD_FLOAT16:
        return store_float16(number, to);
    default:
        return store_integer(dtype, &given, to);
    }
}
