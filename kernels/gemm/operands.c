#include "kernels/gemm/operands.h"

#include "kernels/gemm/formats.h"
#include "kernels/gemm/integer_kernels.h"
#include "kernels/gemm/quantize_rows.h"
#include "kernels/isa.h"

/* Without an instruction that multiplies pairs of 16-bit integers, floats are quicker. */
#if defined VNNI || defined __x86_64__ && VECTOR_BYTES == 16
enum { INT16_IS_QUICK = true };
#else
enum { INT16_IS_QUICK = false };
#endif

static struct gemm_kernel with_floats(const struct weight_format *format) {
    struct gemm_kernel kernel = float_kernel;
    kernel.format = format;
    return kernel;
}

static struct gemm_kernel with_int16(const struct weight_format *format, widen_function *widen) {
    bool has_dot = int16_dot_micro_kernels && isa_has_dot_products(VECTOR_BYTES);
    bool has_fip = has_dot && format == &int16_format && isa_has_spare_adders();
    return (struct gemm_kernel){has_dot ? int16_dot_micro_kernels : int16_micro_kernels,
                                .kr = 2,
                                .step_ns = float_kernel.step_ns * (has_dot ? 0.5 : 0.6),
                                .format = format,
                                .pack_a = quantize_to_int16,
                                .widen_b = widen,
                                .fip = has_fip ? int16_fip_kernel : NULL};
}

/* Without a dot product, bytes are widened: vpmaddubsw would saturate. */
static struct gemm_kernel with_bytes(pack_a_function *pack_a) {
    if (!int8_dot_micro_kernels || !isa_has_dot_products(VECTOR_BYTES))
        return with_int16(&int8_format, widen_int8);
    return (struct gemm_kernel){int8_dot_micro_kernels,
                                .kr = 4,
                                .step_ns = float_kernel.step_ns / 4,
                                .format = &int8_format,
                                .pack_a = pack_a,
                                .takes_bytes = pack_a == quantize_to_bytes && LEAST_BYTE == 0};
}

struct gemm_kernel choose_kernel(gemm_operands operands) {
    switch (operands) {
    case OPERANDS_float16:
        return with_floats(&float16_format);
    case OPERANDS_int16:
        return INT16_IS_QUICK ? with_int16(&int16_format, NULL) : float_kernel;
    case OPERANDS_int8:
        return with_bytes(quantize_to_bytes);
    case OPERANDS_uint8:
        return with_bytes(quantize_and_sum);
    case OPERANDS_blocks4_int16:
        if (INT16_IS_QUICK)
            return with_int16(&blocks4_format, widen_blocks4);
        __attribute__((fallthrough));
    case OPERANDS_blocks4:
        return with_floats(&blocks4_format);
    case OPERANDS_blocks8_int16:
        if (INT16_IS_QUICK)
            return with_int16(&blocks8_format, widen_blocks8);
        __attribute__((fallthrough));
    case OPERANDS_blocks8:
        return with_floats(&blocks8_format);
    default:
        return float_kernel;
    }
}
