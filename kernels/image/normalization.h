/* The check that normalize shares with the operator that fuses it. */
#pragma once

#include "kernels/op_plan.h"

/* Fails unless each list has one number, or one for each channel of `picture`. All must be finite
 * as float32, and no `std` may be 0. */
bool check_normalization(number_list mean, number_list std, const td_tensor *picture,
                         td_error *error);
