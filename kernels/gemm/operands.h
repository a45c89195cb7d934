/* The kinds of operands that a product with packed weights can have, and the kernel for each. */
#pragma once

#include "kernels/schema.h"

/* The weights as they are stored, and then the arithmetic if that is another. `uint8` stands for
 * integers that may not fit a signed byte once their zero point is taken off. */
#define EACH_OPERANDS(f)                                                                   \
    f(float32) f(float16) f(int16) f(int8) f(uint8) f(blocks4) f(blocks8) f(blocks4_int16) \
        f(blocks8_int16)

#define OPERANDS_CONSTANT(name) OPERANDS_##name,
#define OPERANDS_NAME(name) #name,
typedef enum { EACH_OPERANDS(OPERANDS_CONSTANT) OPERANDS_KINDS } gemm_operands;
static const char *const operands_names[] = {EACH_OPERANDS(OPERANDS_NAME) NULL};

/* How weights are packed. The operator that packs them and the one that reads them both take this,
 * as a member of their state that is called `packing`. */
struct packing_args {
    int operands;
    int64_t group; /* for blocks: a power of two, from 16 to 512 */
};

#define OPERANDS_CHOICES .choices = operands_names
#define PACKING_ARGS(state)                                                               \
    ARG_IN(state, packing, operands, ARG_CHOICE, "the kind of weights and of arithmetic", \
           OPERANDS_CHOICES),                                                             \
        ARG_IN(state, packing, group, ARG_INTEGER, "the steps of K that share a scale",   \
               .fallback = 32)

/* For the operator that packs: with these, the weights are the integers that the scales multiply.
 */
#define SCALES_ARG(state) \
    ARG(state, scales, ARG_TENSOR, "[N], or [groups, N] for blocks in a matrix", OPTIONAL)

/* For the operator that multiplies, where the operands are int8 or uint8. */
#define QUANTIZATION_ARG(state) \
    ARG(state, quantization, ARG_TENSOR, "the scale and the zero point that make x uint8", OPTIONAL)

#ifdef VARIANT_SUFFIX
#include "kernels/gemm/kernel.h"

/* The quickest on this processor. Its format of weights is the same on any with this build. */
struct gemm_kernel choose_kernel(gemm_operands operands) PER_VARIANT(choose_kernel);
#endif
