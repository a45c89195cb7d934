/* Copies between strided operands and the dense buffers that an elementwise loop can work on.
 * Elements have 1, 2, 4 or 8 bytes, and strides count elements. A buffer needs room for 16 bytes
 * after its last element. */
#pragma once

#include "kernels/geometry/iterator.h"

typedef struct {
    char *data;
    int64_t row_stride, column_stride;
} strided_rows;

void gather_rows(char *buffer, strided_rows from, int64_t rows, int64_t columns,
                 int64_t element_bytes);

void scatter_rows(strided_rows to, const char *buffer, int64_t rows, int64_t columns,
                  int64_t element_bytes);

/* One operand of an iterator. */
typedef struct {
    const struct iterator *iterator;
    int operand;
    int64_t element_bytes;
} gather_source;

/* Gathers `steps` steps along `axis`, with all the axes inside it. Returns the end of the copy. */
char *gather_axes(char *buffer, const char *from, gather_source source, int axis, int64_t steps);
