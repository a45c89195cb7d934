/* The packing of A for the integer kernels: each function quantises rows of floats.
 *
 * With a given quantisation, a float becomes the byte that QuantizeLinear makes of it. Otherwise
 * each row gets a scale of its own in each block of K, so no row changes another's result. */
#pragma once

#include "kernels/gemm/kernel.h"

/* Arm's dot product takes signed bytes, and x86's unsigned ones. */
#ifdef __aarch64__
enum { LEAST_BYTE = INT8_MIN };
#else
enum { LEAST_BYTE = 0 };
#endif

/* A given byte has its zero point taken off. */
pack_a_function quantize_to_int16 PER_VARIANT(quantize_to_int16);

/* The second also finds each row's sum, which weights with an offset need. */
pack_a_function quantize_to_bytes PER_VARIANT(quantize_to_bytes);
pack_a_function quantize_and_sum PER_VARIANT(quantize_and_sum);

/* Rows of k floats, and where their integers and their row_scale go. */
struct float_rows {
    const element *from;
    int64_t from_stride, count, k;
    element *to; /* may be `from` */
    int64_t to_stride;
    element *scales;
    int64_t scales_stride;
};

/* Quantises finite rows to 16 bits, for a caller that packs A by itself. */
void quantize_rows(struct float_rows rows) PER_VARIANT(quantize_rows);
