#include "client/tools/elements.h"

#include "client/tools/random.h"
#include "proto/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef union {
    float float32;
    double float64;
    uint8_t uint8;
    int8_t int8;
    int16_t int16;
    uint16_t uint16; /* also the bits of a float16 */
    int32_t int32;
    int64_t int64;
} scalar;

bool elements_allocate(td_tensor *tensor, td_error *error) {
    tensor->data = malloc(td_tensor_bytes(tensor) ?: 1);
    return tensor->data ||
           td_fail(error, TD_NO_MEMORY, "no memory for %zu bytes", td_tensor_bytes(tensor));
}

/* Copies the slice that starts at `from` and has the axes from `axis` on. Returns its end. */
static char *gather(const td_tensor *tensor, const int64_t *strides, int axis, int64_t size,
                    const char *from, char *to) {
    int64_t length = tensor->shape[axis], stride = strides[axis] * size;
    for (int64_t i = 0; i < length; i++) {
        if (axis + 1 < tensor->rank)
            to = gather(tensor, strides, axis + 1, size, from + i * stride, to);
        else if (size == 1)
            *to++ = from[i * stride];
        else
            to = mempcpy(to, from + i * stride, (size_t)size);
    }
    return to;
}

void elements_gather(const td_tensor *tensor, const void *first,
                     const int64_t strides[TD_MAX_RANK]) {
    if (tensor->rank == 0)
        memcpy(tensor->data, first, td_tensor_bytes(tensor));
    else if (td_tensor_count(tensor) > 0)
        gather(tensor, strides, 0, (int64_t)td_dtype_size(tensor->dtype), first, tensor->data);
}

/* A multiple of 1/1024 in [-1, 1), all of which a float16 holds exactly. */
static uint16_t random_float16(uint64_t bits) {
    int numerator = (int)(bits >> 53) - 1024;
    unsigned magnitude = (unsigned)abs(numerator);
    if (magnitude == 0)
        return 0;
    unsigned top_bit = 31U - (unsigned)__builtin_clz(magnitude);
    return (uint16_t)((numerator < 0 ? 0x8000U : 0) | (top_bit + 5) << 10 |
                      (magnitude << (10 - top_bit) & 0x3ff));
}

static scalar random_scalar(td_dtype dtype, uint64_t bits) {
    switch (dtype) {
    case TD_FLOAT32:
        return (scalar){.float32 = (float)(bits >> 40) * 0x1p-23F - 1};
    case TD_FLOAT64:
        return (scalar){.float64 = (double)(bits >> 11) * 0x1p-52 - 1};
    case TD_FLOAT16:
        return (scalar){.uint16 = random_float16(bits)};
    case TD_BOOL8:
    case TD_INT32:
    case TD_INT64:
        return (scalar){.int64 = (int64_t)(bits >> 63)};
    default:
        return (scalar){.int64 = (int64_t)(bits >> 1)};
    }
}

void elements_randomise(const td_tensor *tensor, uint64_t seed) {
    size_t size = td_dtype_size(tensor->dtype);
    for (size_t at = 0, end = td_tensor_bytes(tensor); at < end; at += size) {
        scalar value = random_scalar(tensor->dtype, next_bits(&seed));
        memcpy((char *)tensor->data + at, &value, size);
    }
}

double element_value(const td_tensor *tensor, int64_t index) {
    size_t size = td_dtype_size(tensor->dtype);
    scalar value = {.int64 = 0};
    memcpy(&value, (const char *)tensor->data + (size_t)index * size, size);
    switch (tensor->dtype) {
    case TD_FLOAT16:
        return td_float16_value(value.uint16);
    case TD_FLOAT32:
        return value.float32;
    case TD_FLOAT64:
        return value.float64;
    case TD_INT8:
        return value.int8;
    case TD_INT16:
        return value.int16;
    case TD_INT32:
        return value.int32;
    default: /* The others are unsigned, or fill the union. */
        return (double)value.int64;
    }
}

void element_print(td_dtype dtype, const void *element, FILE *stream) {
    scalar value;
    memcpy(&value, element, td_dtype_size(dtype));
    if (dtype == TD_BOOL8)
        fprintf(stream, " %5s", value.uint8 ? "true" : "false");
    else if (dtype == TD_UINT8 || dtype == TD_INT8)
        fprintf(stream, " %4d", dtype == TD_INT8 ? value.int8 : value.uint8);
    else if (dtype == TD_UINT16 || dtype == TD_INT16)
        fprintf(stream, " %6d", dtype == TD_INT16 ? value.int16 : value.uint16);
    else if (dtype == TD_INT32 || dtype == TD_INT64)
        fprintf(stream, " %11" PRId64, dtype == TD_INT32 ? value.int32 : value.int64);
    else if (dtype == TD_FLOAT16)
        fprintf(stream, " %11.5g", td_float16_value(value.uint16));
    else
        fprintf(stream, " %11.6g", dtype == TD_FLOAT32 ? value.float32 : value.float64);
}
