/* The file's tensors, with their elements in it or in external data. */
#pragma once

#include "graph/onnx/loader.h"

/* From ONNX's number for an element type. One that the protocol lacks is unsupported. */
bool onnx_read_dtype(int64_t number, td_dtype *dtype, td_error *error);

/* Comes before the first tensor is read. */
bool onnx_index_files(struct loader *loader);

/* Makes the symbol a constant, or in a dry run gives it just the dtype and shape. Large tensors of
 * floats are borrowed from the source. All others are copied: a kernel checks an index before it
 * uses it, and the source might change in between. */
bool onnx_read_tensor(struct loader *loader, const Onnx__Tensor *message, struct symbol *symbol);

/* Puts the locations of all tensors read into the description. */
bool onnx_describe_files(struct loader *loader);
