/* Multiply-adds that wait for no memory, and for one another as little as the registers allow. */
#pragma once

#include <stdint.h>

/* Returns the number of floating-point operations that it did. */
typedef double chains_function(int64_t steps);

/* chains.c is built for each instruction set, as the kernels are. */
chains_function run_chains_baseline, run_chains_avx2, run_chains_avx512;
