/* Windows, for the tests of the operators that slide one. */
#pragma once

#include "kernels/geometry/window.h"
#include "tests/kernels/calls.h"

window_args square_window(int64_t kernel, int64_t stride, int64_t pads, int64_t dilation);

/* Each from 1 to `most`. */
pair random_pair(int64_t most);

/* The call with all of the window but its kernel, which a convolution takes from its weight. */
call with_steps(call base, window_args shape);
call with_window(call base, window_args shape);
