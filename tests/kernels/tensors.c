#include "tests/kernels/tensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct allocation {
    struct allocation *next;
    int64_t data[];
} allocation;

static allocation *allocations;

__attribute__((destructor)) void free_tensors(void) {
    while (allocations) {
        allocation *next = allocations->next;
        free(allocations);
        allocations = next;
    }
}

td_tensor shape_only(td_dtype dtype, integers shape) {
    td_tensor tensor = {dtype, shape.count};
    memcpy(tensor.shape, shape.items, sizeof tensor.shape);
    return tensor;
}

td_tensor zeros(td_dtype dtype, integers shape) {
    td_tensor tensor = shape_only(dtype, shape);
    allocation *made = calloc(1, sizeof *made + td_tensor_bytes(&tensor));
    if (!made)
        abort();
    made->next = allocations;
    allocations = made;
    tensor.data = made->data;
    return tensor;
}

td_tensor filled(td_dtype dtype, integers shape, double number) {
    td_tensor tensor = zeros(dtype, shape);
    for (int64_t i = 0, count = td_tensor_count(&tensor); i < count; i++)
        set_element(tensor, i, number);
    return tensor;
}

td_tensor tensor_of(td_dtype dtype, integers shape, const double *numbers) {
    td_tensor tensor = zeros(dtype, shape);
    for (int64_t i = 0, count = td_tensor_count(&tensor); i < count; i++)
        set_element(tensor, i, numbers[i]);
    return tensor;
}

static bool is_float(td_dtype dtype) {
    return dtype == TD_FLOAT32 || dtype == TD_FLOAT64;
}

td_tensor random_tensor(td_dtype dtype, integers shape) {
    td_tensor tensor = zeros(dtype, shape);
    for (int64_t i = 0, count = td_tensor_count(&tensor); i < count; i++) {
        double fraction = random_fraction();
        double values = dtype == TD_BOOL8 ? 2 : dtype == TD_INT8 ? 128 : 256;
        set_element(tensor, i, is_float(dtype) ? 4 * fraction - 2 : floor(values * fraction));
    }
    return tensor;
}

td_tensor random_planes(td_dtype dtype) {
    static const integers leads[] = {{0},       {1, {3}}, {2, {2, 3}}, {2, {1, 1}}, {3, {2, 1, 2}},
                                     {1, {19}}, {1, {2}}, {2, {0, 2}}};
    bool large = random_chance(0.03);
    integers shape = leads[large ? 0 : random_between(0, COUNT_OF(leads) - 1)];
    int64_t widest = random_chance(0.4) ? 9 : dtype == TD_UINT8 ? 200 : 70;
    shape.items[shape.count++] = large ? random_between(60, 150) : random_between(1, 13);
    shape.items[shape.count++] = large ? random_between(60, 300) : random_between(1, widest);
    return random_tensor(dtype, shape);
}

td_dtype random_dtype(bool with_uint8) {
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT32, TD_FLOAT64, TD_UINT8};
    return dtypes[random_between(0, with_uint8 ? 3 : 2)];
}

td_tensor sometimes_awkward(td_tensor tensor) {
    static const double specials[] = {NAN, INFINITY, -INFINITY}, shares[] = {0, 0.02, 0.5};
    if (!is_float(tensor.dtype) || random_chance(0.5))
        return tensor;
    int64_t count = td_tensor_count(&tensor);
    for (int64_t i = 0; i < count; i++)
        set_element(tensor, i, round(get_element(tensor, i)));
    for (size_t kind = 0; kind < COUNT_OF(specials); kind++) {
        double share = shares[random_between(0, COUNT_OF(shares) - 1)];
        for (int64_t i = 0; i < count; i++) {
            if (random_chance(share))
                set_element(tensor, i, specials[kind]);
        }
    }
    return tensor;
}

integers shape_of(td_tensor tensor) {
    integers shape = {tensor.rank};
    memcpy(shape.items, tensor.shape, sizeof shape.items);
    return shape;
}

integers shape_with_planes(td_tensor tensor, pair size) {
    integers shape = shape_of(tensor);
    shape.items[shape.count - 2] = size.height;
    shape.items[shape.count - 1] = size.width;
    return shape;
}

static double half_to_double(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31  ? fraction ? NAN : INFINITY
                  : exponent == 0 ? ldexp(fraction, -24)
                                  : ldexp(1024 + fraction, exponent - 25);
    return bits >> 15 ? -size : size;
}

/* Rounds to the nearest, with ties to even. */
static uint16_t double_to_half(double number) {
    int sign = signbit(number) ? 0x8000 : 0;
    if (!(fabs(number) < 65520))
        return (uint16_t)(sign | (isnan(number) ? 0x7e00 : 0x7c00));
    int exponent = fabs(number) < 0x1p-14 ? -14 : ilogb(number);
    return (uint16_t)(sign |
                      (((exponent + 14) << 10) + (int)rint(ldexp(fabs(number), 10 - exponent))));
}

/* clang-format off */
#define PLAIN_DTYPES(X)                                                                  \
    X(TD_FLOAT32, float) X(TD_FLOAT64, double) X(TD_UINT8, uint8_t) X(TD_BOOL8, uint8_t) \
    X(TD_INT8, int8_t) X(TD_INT16, int16_t) X(TD_UINT16, uint16_t) X(TD_INT32, int32_t)  \
    X(TD_INT64, int64_t)
/* clang-format on */

double get_element(td_tensor tensor, int64_t index) {
#define READ(name, type)        \
    if (tensor.dtype == (name)) \
        return (double)((const type *)tensor.data)[index];
    PLAIN_DTYPES(READ)
    return half_to_double(((const uint16_t *)tensor.data)[index]);
}

void set_element(td_tensor tensor, int64_t index, double number) {
#define WRITE(name, type)       \
    if (tensor.dtype == (name)) \
        ((type *)tensor.data)[index] = (type)number;
    PLAIN_DTYPES(WRITE)
    if (tensor.dtype == TD_FLOAT16)
        ((uint16_t *)tensor.data)[index] = double_to_half(number);
}

double dot(td_tensor a, td_tensor b) {
    assert_true(td_same_shape(&a, &b));
    double sum = 0;
    for (int64_t i = 0, count = td_tensor_count(&a); i < count; i++)
        sum += get_element(a, i) * get_element(b, i);
    return sum;
}
