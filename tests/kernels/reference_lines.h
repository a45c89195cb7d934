/* The lines of a row-major tensor along one axis, for naive references. */
#pragma once

#include "tests/kernels/tensors.h"

/* Step i of the line is element first + i * stride. */
typedef struct {
    int64_t first, stride, length;
} tensor_line;

/* Lines are numbered in the row-major order of the other axes. */
int64_t line_count(td_tensor tensor, int axis);
tensor_line line_at(td_tensor tensor, int axis, int64_t number);

/* float32, float64, int32 or int64. */
td_dtype random_number_dtype(void);

/* A tensor with both signs and many ties. Floats now and then have infinities and NaN. */
td_tensor random_numbers(td_dtype dtype, integers shape);
