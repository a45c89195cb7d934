/* Where a tensor's elements come from: a .npy file, a picture, or random numbers. */
#pragma once

#include "proto/tensor.h"

/* `source` is a file, whose first bytes tell its format. If there is no such file, it may be a
 * shape such as "8x64" or "8x64:float64": then floats are uniform in [-1, 1), uint8 takes any
 * value, and int64 is 0 or 1, which suits labels. The caller frees the data. A message names the
 * source. */
bool input_load(const char *source, uint64_t seed, td_tensor *tensor, td_error *error);
