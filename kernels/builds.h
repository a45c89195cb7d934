/* Which builds a row of the operator table stands for, and which of them serves each call.
 *
 * A file is compiled for every instruction set up to the widest that its row names. A daemon that
 * runs with a wider set uses that widest build. The variants that no benchmark needs have the
 * baseline alone. */
#pragma once

#include "kernels/dtype_sets.h"

/* clang-format off */
#define WIDEST_FOR_float32(usual, eight_bytes) usual
#define WIDEST_FOR_uint8(usual, eight_bytes) usual
#define WIDEST_FOR_size1(usual, eight_bytes) usual
#define WIDEST_FOR_size4(usual, eight_bytes) usual
#define WIDEST_FOR_float64(usual, eight_bytes) eight_bytes
#define WIDEST_FOR_size8(usual, eight_bytes) eight_bytes
#define WIDEST_FOR_bool8(...) baseline
#define WIDEST_FOR_int32(...) baseline
#define WIDEST_FOR_int64(...) baseline
#define WIDEST_FOR_size2(...) baseline

/* The builds for a daemon that runs with the baseline, with AVX2 and with AVX-512. CMake defines
 * BUILT_FOR_avx2 as avx2, or as another set if it leaves that one out, and so on. */
#define UP_TO_baseline BUILT_FOR_baseline, BUILT_FOR_baseline, BUILT_FOR_baseline
#define UP_TO_avx2     BUILT_FOR_baseline, BUILT_FOR_avx2,     BUILT_FOR_avx2
#define UP_TO_avx512   BUILT_FOR_baseline, BUILT_FOR_avx2,     BUILT_FOR_avx512

/* Applies each(name, the daemon's set, dtype, the build's set, variant) to all of a row's calls. */
#define BUILDS(each, name, dtypes, isas) dtypes(BUILDS_OF_DTYPE, each, name, isas)
#define BUILDS_OF_DTYPE(dtype, variant, each, name, isas) \
    BUILDS_UP_TO(each, name, dtype, variant, WIDEST_FOR_##variant isas)
#define BUILDS_UP_TO(each, name, dtype, variant, widest) \
    APPLY(EACH_SET, each, name, dtype, variant, UP_TO(widest))
#define UP_TO(widest) UP_TO_##widest
#define APPLY(macro, ...) macro(__VA_ARGS__)
#define EACH_SET(each, name, dtype, variant, first, second, third) \
    each(name, ISA_BASELINE, dtype, first, variant)                \
    each(name, ISA_AVX2, dtype, second, variant)                   \
    each(name, ISA_AVX512, dtype, third, variant)
/* clang-format on */
