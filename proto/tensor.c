#include "proto/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[TD_DTYPE_END] = {
    [TD_FLOAT32] = {"float32", 4}, [TD_FLOAT64] = {"float64", 8}, [TD_UINT8] = {"uint8", 1},
    [TD_INT64] = {"int64", 8},     [TD_BOOL8] = {"bool", 1},      [TD_INT8] = {"int8", 1},
    [TD_INT16] = {"int16", 2},     [TD_UINT16] = {"uint16", 2},   [TD_INT32] = {"int32", 4},
    [TD_FLOAT16] = {"float16", 2},
};

const char *td_dtype_name(td_dtype dtype) {
    return (size_t)dtype < TD_DTYPE_END ? dtypes[dtype].name : NULL;
}

size_t td_dtype_size(td_dtype dtype) {
    return (size_t)dtype < TD_DTYPE_END ? dtypes[dtype].size : 0;
}

bool td_dtype_parse(td_text name, td_dtype *dtype, td_error *error) {
    for (size_t i = TD_FLOAT32; i < TD_DTYPE_END; i++) {
        if (td_text_is(name, dtypes[i].name)) {
            *dtype = (td_dtype)i;
            return true;
        }
    }
    td_phrase names = {""};
    for (size_t i = TD_FLOAT32; i < TD_DTYPE_END; i++)
        td_list_append(&names, dtypes[i].name);
    return td_fail(error, TD_INVALID_ARGUMENT, "expected one of the dtypes %s; got %s",
                   names.string, td_quote(name).string);
}

bool td_tensor_check(const td_tensor *tensor, td_error *error) {
    if (!td_dtype_name(tensor->dtype))
        return td_fail(error, TD_INVALID_ARGUMENT, "%d is not a dtype", (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > TD_MAX_RANK)
        return td_fail(error, TD_INVALID_ARGUMENT, "a shape has 0 to %d axes, got %d", TD_MAX_RANK,
                       tensor->rank);
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++) {
        int64_t axis = tensor->shape[i];
        if (axis < 0)
            return td_fail(error, TD_INVALID_ARGUMENT, "the shape %s has a negative axis",
                           td_shape_phrase(tensor).string);
        if (axis > 0 && (__builtin_mul_overflow(count, axis, &count) || count > TD_MAX_COUNT))
            return td_fail(error, TD_TOO_LARGE, "the shape %s is over the limit of 2^40 elements",
                           td_shape_phrase(tensor).string);
    }
    return true;
}

int64_t td_axes_count(const td_tensor *tensor, int first, int last) {
    int64_t count = 1;
    for (int i = first; i < last; i++)
        count *= tensor->shape[i];
    return count;
}

int64_t td_tensor_count(const td_tensor *tensor) {
    return td_axes_count(tensor, 0, tensor->rank);
}

size_t td_tensor_bytes(const td_tensor *tensor) {
    return (size_t)td_tensor_count(tensor) * td_dtype_size(tensor->dtype);
}

bool td_same_shape(const td_tensor *a, const td_tensor *b) {
    return a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

td_phrase td_shape_phrase(const td_tensor *tensor) {
    td_phrase phrase = {"["};
    _Static_assert(sizeof phrase.string > TD_MAX_RANK * sizeof "-9223372036854775808, ", "it fits");
    char *end = phrase.string + 1;
    for (int i = 0; i < tensor->rank; i++)
        end += sprintf(end, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    *end = ']';
    return phrase;
}
