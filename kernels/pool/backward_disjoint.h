/* max_pool's gradient where small square windows cover each element once. Nothing adds up then, so
 * the result is written in one pass. */
#pragma once

#include "kernels/geometry/window.h"
#include "kernels/op_plan.h"
#include "kernels/simd/variant.h"

/* `fitted` is the FIRST_MEMBER of the operator's state. False for any other window. */
bool try_backward_disjoint(const window *fitted, const td_tensor *x, const td_tensor *grad,
                           op_plan *plan) PER_VARIANT(try_backward_disjoint);
