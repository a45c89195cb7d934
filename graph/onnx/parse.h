/* From a file's bytes to the messages of onnx.proto. */
#pragma once

#include "graph/onnx/loader.h"

/* Sets loader->file, which lives in loader->scratch. Later changes to the source do not reach it,
 * except in the elements of weights. */
bool onnx_parse(struct loader *loader);
