/* A number from a call's arguments, as one element of a tensor. */
#pragma once

#include "kernels/attribute.h"

/* Writes td_dtype_size(dtype) bytes. A float is rounded to nearest even. Returns false for a finite
 * number that would become infinite, and for one that an integer dtype or bool does not have. */
bool scalar_store(td_dtype dtype, attribute given, void *to);
