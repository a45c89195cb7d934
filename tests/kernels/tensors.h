/* Tensors for tests, read and written as doubles. They live until free_tensors. */
#pragma once

#include "kernels/schema.h"
#include "tests/testing.h"

#define SHAPE(...) ((integers){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define VALUES(...) ((const double[]){__VA_ARGS__})

/* With no data: for plans that are never run. */
td_tensor shape_only(td_dtype dtype, integers shape);

td_tensor zeros(td_dtype dtype, integers shape);
td_tensor filled(td_dtype dtype, integers shape, double number);
td_tensor tensor_of(td_dtype dtype, integers shape, const double *numbers);

/* Floats from -2 to 2, or integers from 0 to 255, as far as the dtype holds them. */
td_tensor random_tensor(td_dtype dtype, integers shape);

/* With 0 to 3 leading axes, now and then empty or large. Widths sweep across every vector length.
 */
td_tensor random_planes(td_dtype dtype);

/* Mostly float32. */
td_dtype random_dtype(bool with_uint8);

/* Half of the time, gives a float tensor ties, infinities and NaN. */
td_tensor sometimes_awkward(td_tensor tensor);

integers shape_of(td_tensor tensor);

/* The shape of `tensor`, with planes of another size. */
integers shape_with_planes(td_tensor tensor, pair size);

double get_element(td_tensor tensor, int64_t index);
void set_element(td_tensor tensor, int64_t index, double number);
double dot(td_tensor a, td_tensor b);

void free_tensors(void);
