/* The BINARY functions of binary.def, for chains. */
#pragma once

#include "kernels/elementwise/block.h"
#include "kernels/simd/variant.h"

/* BINARY_add, BINARY_mul and so on. */
typedef enum {
#define BINARY(name, ...) BINARY_##name,
#define COMPARISON(...)
#include "kernels/elementwise/binary.def"
#undef BINARY
#undef COMPARISON
    BINARY_COUNT,
} binary_function;

#ifdef VARIANT_SUFFIX
compiled_loop binary_loop(binary_function function) PER_VARIANT(binary_loop);
#endif
