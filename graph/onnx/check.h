/* What can be checked of a model without knowing the shapes of its inputs. */
#pragma once

#include "graph/onnx/loader.h"

/* Holds each sorted node against its operator's signature, and gives every symbol its dtype. */
bool onnx_check(struct loader *loader);
