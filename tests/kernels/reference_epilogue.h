/* A naive epilogue, for the operators that take one. */
#pragma once

#include "tests/kernels/calls.h"

/* Gives the call random epilogue arguments, and applies them to `sums` in place. The bias and the
 * scale run along `channel_axis` of the result. */
call with_random_epilogue(call base, td_tensor sums, int channel_axis);
