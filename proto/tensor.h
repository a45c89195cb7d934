/* Checking and describing tensors. */
#pragma once

#include "proto/error.h"

/* The bound on the product of a tensor's axes other than 0, and on integer arguments. It leaves
 * room to multiply a size by an element's bytes, but not by another size. */
#define TD_MAX_COUNT (INT64_C(1) << 40)

enum { TD_DTYPE_END = TD_FLOAT16 + 1 };

/* Fails with invalid_argument and a message that lists the dtypes. */
bool td_dtype_parse(td_text name, td_dtype *dtype, td_error *error);

/* Checks the dtype, the rank and the axes. Until that holds, a tensor's size may overflow. */
bool td_tensor_check(const td_tensor *tensor, td_error *error);

/* The product of the axes `first` to `last` - 1. */
int64_t td_axes_count(const td_tensor *tensor, int first, int last);

bool td_same_shape(const td_tensor *a, const td_tensor *b);

/* As "[2, 3]". */
td_phrase td_shape_phrase(const td_tensor *tensor);
