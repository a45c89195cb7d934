#include "proto/json.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INFINITY_AS_NUMBER 1e39

static const struct {
    const char *name;
    int64_t least, most; /* both 0 for a float */
} datatypes[TD_DTYPE_END] = {
    [TD_BOOL8] = {"BOOL", 0, 1},
    [TD_UINT8] = {"UINT8", 0, UINT8_MAX},
    [TD_UINT16] = {"UINT16", 0, UINT16_MAX},
    [TD_INT8] = {"INT8", INT8_MIN, INT8_MAX},
    [TD_INT16] = {"INT16", INT16_MIN, INT16_MAX},
    [TD_INT32] = {"INT32", INT32_MIN, INT32_MAX},
    [TD_INT64] = {"INT64", INT64_MIN, INT64_MAX},
    [TD_FLOAT16] = {"FP16"},
    [TD_FLOAT32] = {"FP32"},
    [TD_FLOAT64] = {"FP64"},
};

/* Little-endian, so a narrower integer is the start of `integer`. */
typedef union {
    int64_t integer;
    uint16_t float16;
    float float32;
    double float64;
} scalar;

const char *td_datatype_name(td_dtype dtype) {
    return datatypes[dtype].name;
}

bool td_datatype_parse(td_text name, td_dtype *dtype, td_error *error) {
    for (*dtype = TD_FLOAT32; (int)*dtype < TD_DTYPE_END; ++*dtype) {
        if (td_text_is(name, datatypes[*dtype].name))
            return true;
    }
    td_phrase names = {""};
    for (size_t i = TD_FLOAT32; i < TD_DTYPE_END; i++)
        td_list_append(&names, datatypes[i].name);
    return td_fail(error, TD_INVALID_ARGUMENT, "expected one of the datatypes %s; got %s",
                   names.string, td_quote(name).string);
}

double td_float16_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 0x3ff;
    double magnitude = exponent == 0    ? ldexp(fraction, -24)
                       : exponent == 31 ? (fraction ? NAN : INFINITY)
                                        : ldexp(1024 + fraction, exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

/* Writing. */

size_t td_element_text_bytes(td_dtype dtype) {
    size_t size = td_dtype_size(dtype);
    return size == 8   ? sizeof "-1.2345678901234567e-308"
           : size == 1 ? strlen("false")
                       : strlen("-1.23456789e-38");
}

static char *write_integer(char *text, int64_t value) {
    char digits[20], *end = digits + sizeof digits, *first = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *text++ = '-';
    return mempcpy(text, first, (size_t)(end - first));
}

/* Writes `significand` times ten to the `exponent`, with a point or an exponent in any case. */
static char *write_decimal(char *text, int64_t significand, int exponent) {
    char digits[20];
    int count = (int)(write_integer(digits, significand) - digits), point = count + exponent;
    if (point > 9 || point < -3) {
        *text++ = digits[0];
        *text = '.';
        text = mempcpy(text + (count > 1), digits + 1, (size_t)count - 1);
        *text++ = 'e';
        return write_integer(text, point - 1);
    }
    int first = point > 0 ? 0 : point - 1, last = count > point ? count : point + 1;
    for (int i = first; i < last; i++) {
        if (i == point)
            *text++ = '.';
        *text++ = (char)(i >= 0 && i < count ? digits[i] : '0');
    }
    return text;
}

/* Nine digits always suffice. Digits are dropped while the result stays clearly nearer to this
 * float than to its neighbours, which leaves a margin for the rounding of doubles. */
static char *write_float32(char *text, float value) {
    if (signbit(value))
        *text++ = '-';
    value = fabsf(value);
    if (value == 0 || isinf(value))
        return value == 0 ? write_decimal(text, 0, 0) : write_decimal(text, 1, 39);
    int exponent = (int)floor(log10((double)value)) - 8;
    double scale = exp10(-exponent), scaled = value * scale;
    double tolerance = 0.499 * ((double)value - nextafterf(value, 0)) * scale;
    while (fabs(rint(scaled / 10) * 10 - scaled) < tolerance) {
        scaled /= 10;
        tolerance /= 10;
        exponent++;
    }
    return write_decimal(text, llrint(scaled), exponent);
}

static char *write_float64(char *text, double value) {
    size_t capacity = td_element_text_bytes(TD_FLOAT64);
    value = isinf(value) ? copysign(DBL_MAX, value) : value;
    int length = snprintf(text, capacity, "%.15g", value);
    if (strtod(text, NULL) != value)
        length = snprintf(text, capacity, "%.17g", value);
    return strpbrk(text, ".e") ? text + length : mempcpy(text + length, ".0", 2);
}

static char *write_word(char *text, const char *word) {
    return mempcpy(text, word, strlen(word));
}

char *td_write_element(char *text, td_dtype dtype, const void *element) {
    scalar value = {0};
    memcpy(&value, element, td_dtype_size(dtype));
    if (dtype == TD_BOOL8)
        return write_word(text, value.integer ? "true" : "false");
    if (datatypes[dtype].most > 0) {
        bool is_negative = value.integer > datatypes[dtype].most;
        return write_integer(text, value.integer + 2 * (is_negative ? datatypes[dtype].least : 0));
    }
    double real = dtype == TD_FLOAT64   ? value.float64
                  : dtype == TD_FLOAT32 ? value.float32
                                        : td_float16_value(value.float16);
    return isnan(real)           ? write_word(text, "null")
           : dtype == TD_FLOAT64 ? write_float64(text, real)
                                 : write_float32(text, (float)real);
}

/* Reading. */

/* It may be written as a float, such as 1.0 or 1e3. A long double holds every int64. */
static bool read_integer(td_text number, int64_t *integer) {
    char *end;
    errno = 0;
    *integer = strtoll(number.bytes, &end, 10);
    if (end == number.bytes + number.length)
        return errno == 0;
    errno = 0;
    long double real = strtold(number.bytes, NULL);
    if (errno != 0 || real < -0x1p63L || real >= 0x1p63L)
        return false;
    *integer = (int64_t)real;
    return (long double)*integer == real;
}

/* Rounds to the nearest. A significand that rounds up to 2048 carries into the exponent. */
static uint16_t float16_bits(double value) {
    enum { SIGN = 0x8000, INFINITE = 0x7c00 };
    double magnitude = fmin(fabs(value), 0x1p16);
    int exponent = ilogb(fmax(magnitude, 0x1p-14));
    long bits = ((long)(exponent + 14) << 10) + lrint(ldexp(magnitude, 10 - exponent));
    return (uint16_t)((signbit(value) ? SIGN : 0) | (bits < INFINITE ? bits : INFINITE));
}

bool td_read_element(td_text number, td_dtype dtype, void *element) {
    scalar value = {0};
    bool fits;
    if (datatypes[dtype].most > 0)
        fits = read_integer(number, &value.integer) && value.integer >= datatypes[dtype].least &&
               value.integer <= datatypes[dtype].most;
    else if (dtype == TD_FLOAT64)
        fits = isfinite(value.float64 = strtod(number.bytes, NULL));
    else if (dtype == TD_FLOAT32)
        fits = isfinite(value.float32 = strtof(number.bytes, NULL));
    else
        fits = isfinite(td_float16_value(value.float16 = float16_bits(strtod(number.bytes, NULL))));
    memcpy(element, &value, td_dtype_size(dtype));
    return fits ||
           (datatypes[dtype].most == 0 && fabs(strtod(number.bytes, NULL)) == INFINITY_AS_NUMBER);
}
