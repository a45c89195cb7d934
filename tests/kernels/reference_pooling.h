/* Pooling and its gradients, one tap at a time. */
#pragma once

#include "kernels/op_plan.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/windows.h"

typedef struct {
    window_args window;
    bool ceil_mode, count_include_pad;
} pooling;

pooling square_pooling(int64_t kernel, int64_t stride, int64_t pads);

/* Often one of the common windows. It may not fit the planes that it is used on. */
pooling random_pooling(void);

/* The call with the window and ceil_mode. */
call with_pooling(call base, pooling how);

/* The result's height and width, or zeros if it must be refused. */
pair naive_pooled_size(pair size, pooling how);

td_tensor naive_max_pool(td_tensor x, pooling how);
td_tensor naive_max_pool_indices(td_tensor x, pooling how);
td_tensor naive_max_pool_backward(td_tensor x, td_tensor grad, pooling how);
td_tensor naive_avg_pool(td_tensor x, pooling how);
td_tensor naive_avg_pool_backward(td_tensor grad, pair size, pooling how);
