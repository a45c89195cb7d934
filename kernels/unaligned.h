/* Types for the elements of tensors, which may lie at any address. */
#pragma once

#include <stdint.h>

typedef float any_float32 __attribute__((aligned(1)));
typedef double any_float64 __attribute__((aligned(1)));
typedef int16_t any_int16 __attribute__((aligned(1)));
typedef uint16_t any_uint16 __attribute__((aligned(1)));
typedef int32_t any_int32 __attribute__((aligned(1)));
typedef int64_t any_int64 __attribute__((aligned(1)));
