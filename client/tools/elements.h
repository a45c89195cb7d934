/* What the tools do to the elements of a dense tensor, whatever its dtype. */
#pragma once

#include "proto/tensor.h"

#include <stdio.h>

/* Points `tensor->data` at memory from malloc. */
bool elements_allocate(td_tensor *tensor, td_error *error);

/* Fills the tensor from a view of its shape, whose strides count elements. */
void elements_gather(const td_tensor *tensor, const void *first,
                     const int64_t strides[TD_MAX_RANK]);

/* Floats are uniform in [-1, 1). Integers of 8 and 16 bits take any value. bool, int32 and int64
 * are 0 or 1, which suits masks, labels and tokens. */
void elements_randomise(const td_tensor *tensor, uint64_t seed);

/* Element number `index`, as the nearest double. */
double element_value(const td_tensor *tensor, int64_t index);

/* Prints one element, which need not be aligned, in a column that is wide enough for most. */
void element_print(td_dtype dtype, const void *element, FILE *stream);
