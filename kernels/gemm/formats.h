/* The formats of packed weights. Each packs one block of K of one panel, as rows of `width` words
 * of 32 bits, and unpacks it again. A word holds neighbouring steps of K, the first in its low
 * bits.
 *
 *     float32   a float in each word
 *     float16   two halves in each word
 *     int16     a header, and then two integers in each word
 *     int8      a header, and then four
 *     blocks    a header, and then for each group of steps: its scales, its offsets, and its
 *               unsigned integers of 4 or 8 bits
 *
 * A weight is (integer + offset) * scale. */
#pragma once

#include "kernels/gemm/kernel.h"

/* The rows of a header, which the integer micro-kernels read. `sum` is that of the integers, or
 * for 16 bits their pair sum, as in a row_scale. */
enum { HEADER_OFFSET, HEADER_SUM, HEADER_SCALE, HEADER_ROWS };

/* The greatest L2 norms of a row of A and of a column of B, as 16-bit integers in one block of K.
 * By Cauchy and Schwarz, no sum then exceeds their product, which fits 32 bits. The rest up to
 * 32,767 and 65,536 is for the rounding. */
enum { ROW_NORM = 32700, COLUMN_NORM = 65400 };

/* No such integer is larger, so the sum of two fits 16 bits as well. */
enum { LARGEST_INT16 = ROW_NORM / 2 };

/* Added to a float under 2^22 in size, this rounds it to an integer, which its low bits then hold.
 */
#define INTEGER_ROUNDER 0x1.8p23F

extern const struct weight_format float16_format PER_VARIANT(float16_format);
extern const struct weight_format int16_format PER_VARIANT(int16_format);
extern const struct weight_format int8_format PER_VARIANT(int8_format);
extern const struct weight_format blocks4_format PER_VARIANT(blocks4_format);
extern const struct weight_format blocks8_format PER_VARIANT(blocks8_format);

/* These write a block in the int16 format. */
widen_function widen_int8 PER_VARIANT(widen_int8);
widen_function widen_blocks4 PER_VARIANT(widen_blocks4);
widen_function widen_blocks8 PER_VARIANT(widen_blocks8);
