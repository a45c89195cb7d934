/* NumPy's .npy format, on bytes in memory. */
#pragma once

#include "proto/tensor.h"

#define NPY_MAGIC "\x93NUMPY"

/* A parsed file. It points into the bytes that it was parsed from. */
typedef struct {
    td_tensor tensor; /* dtype and shape alone */
    const unsigned char *elements;
    bool fortran_order;
    bool big_endian;
} npy_array;

/* Takes any bytes. On success, all the elements that the header promises are there. */
bool npy_parse(const void *bytes, size_t size, npy_array *array, td_error *error);

/* Writes td_tensor_bytes(&array->tensor) bytes: row-major and little-endian. */
void npy_copy(const npy_array *array, void *to);

typedef struct {
    char bytes[320];
    size_t size;
} npy_header;

/* What goes before a tensor's elements to make a file of them. */
npy_header npy_header_of(const td_tensor *tensor);
