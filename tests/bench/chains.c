#include "tests/bench/chains.h"

#include "kernels/simd/simd.h"

enum { CHAINS = 12 };

double JOIN(run_chains, VARIANT_SUFFIX)(int64_t steps) {
    /* It hides the values from the compiler, and gives it a use for the sums. */
    volatile element opaque = 0.5F;
    vec sums[CHAINS], factor = vec_splat(opaque);
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        sums[i] = vec_splat(opaque);
    for (int64_t step = 0; step < steps; step++) {
        UNROLL
        for (int i = 0; i < CHAINS; i++)
            sums[i] = vec_fma(sums[i], factor, factor);
    }
    UNROLL
    for (int i = 1; i < CHAINS; i++)
        sums[0] += sums[i];
    for (int lane = 0; lane < LANES; lane++)
        opaque = sums[0][lane];
    return 2.0 * (double)steps * CHAINS * VECTOR_BYTES / ELEMENT_BYTES;
}
