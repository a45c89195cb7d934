/* Alternatives to PER_VARIANT, for a function that several variants call. */
#pragma once

#include "kernels/simd/variant.h"

/* Built once for each element size, and called by every variant of that size. */
#define PER_SIZE(name) __asm__(#name "_" QUOTE(VECTOR_BYTES) "_" QUOTE(ELEMENT_BYTES))

/* Built in a single variant, and called by any. It takes and returns no `element`. */
#define PER_ISA(name) __asm__(#name "_" QUOTE(VECTOR_BYTES))
