/* The sets of dtypes that a row of the operator table can name. Each applies `each` to a dtype and
 * to the variant of the code that serves it. The build reads the variants from here. */
#pragma once

/* clang-format off */
#define FLOAT32_ONLY(each, ...) each(TD_FLOAT32, float32, __VA_ARGS__)
#define UINT8_ONLY(each, ...) each(TD_UINT8, uint8, __VA_ARGS__)
#define FLOATS(each, ...) FLOAT32_ONLY(each, __VA_ARGS__) each(TD_FLOAT64, float64, __VA_ARGS__)
#define FLOATS_AND_UINT8(each, ...) FLOATS(each, __VA_ARGS__) UINT8_ONLY(each, __VA_ARGS__)
#define ALL_DTYPES(each, ...) FLOATS_AND_UINT8(each, __VA_ARGS__) each(TD_INT64, int64, __VA_ARGS__)
/* clang-format on */
