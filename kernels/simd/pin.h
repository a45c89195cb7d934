/* A hint for the innermost loops, where the choice of instructions decides the speed. */
#pragma once

#include "kernels/simd/simd.h"

/* Holds a vector in a register at this point. Left to itself, gcc loads it anew for each use, or
 * reorders steps until they need more registers than there are. */
#if defined __x86_64__ && (VECTOR_BYTES < 64 || defined HAS_MASK_REGISTERS)
#define PIN(v) __asm__ volatile("" : "+v"(v))
#else
#define PIN(v) (void)(v)
#endif
