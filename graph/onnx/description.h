/* The model's inputs, outputs and metadata, as the file declares them. */
#pragma once

#include "graph/onnx/loader.h"

/* Fills in the description but for its files. An output whose dtype the file leaves out has 0. */
bool onnx_describe(struct loader *loader);
