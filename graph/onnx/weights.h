/* The work on a model's constants that is done once, at the load. */
#pragma once

#include "graph/onnx/loader.h"

/* Replaces the nodes that follow from constants alone by their results, and lets the others prepare
 * their constant inputs. The constants that nothing reads any more stay until onnx_prune. */
bool onnx_fold_weights(struct loader *loader);

/* Copies the constants that still lie in the source. */
bool onnx_own_weights(struct loader *loader);
