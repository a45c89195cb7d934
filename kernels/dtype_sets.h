/* The sets of dtypes that a row of the operator table can name. Each applies `each` to a dtype and
 * to the variant of the code that serves it. */
#pragma once

/* clang-format off */
#define FLOAT32_ONLY(each, ...) each(TD_FLOAT32, float32, __VA_ARGS__)
#define UINT8_ONLY(each, ...) each(TD_UINT8, uint8, __VA_ARGS__)
#define INT64_ONLY(each, ...) each(TD_INT64, int64, __VA_ARGS__)
#define BYTES(each, ...) UINT8_ONLY(each, __VA_ARGS__) each(TD_INT8, uint8, __VA_ARGS__)
#define FLOATS(each, ...) FLOAT32_ONLY(each, __VA_ARGS__) each(TD_FLOAT64, float64, __VA_ARGS__)
#define FLOATS_AND_UINT8(each, ...) FLOATS(each, __VA_ARGS__) UINT8_ONLY(each, __VA_ARGS__)
#define BOOL_ONLY(each, ...) each(TD_BOOL8, bool8, __VA_ARGS__)
#define FLOATS_AND_BOOL(each, ...) FLOATS(each, __VA_ARGS__) BOOL_ONLY(each, __VA_ARGS__)
#define INTEGERS(each, ...) each(TD_INT32, int32, __VA_ARGS__) each(TD_INT64, int64, __VA_ARGS__)
#define NUMBERS(each, ...) FLOATS(each, __VA_ARGS__) INTEGERS(each, __VA_ARGS__)
#define NUMBERS_AND_BOOL(each, ...) NUMBERS(each, __VA_ARGS__) BOOL_ONLY(each, __VA_ARGS__)

/* For code that first widens the dtypes of one and two bytes to float32. */
#define BY_WIDENED_DTYPE(each, ...)                                                \
    NUMBERS(each, __VA_ARGS__)                                                     \
    each(TD_BOOL8, float32, __VA_ARGS__) each(TD_UINT8, float32, __VA_ARGS__)      \
    each(TD_INT8, float32, __VA_ARGS__) each(TD_INT16, float32, __VA_ARGS__)       \
    each(TD_UINT16, float32, __VA_ARGS__) each(TD_FLOAT16, float32, __VA_ARGS__)

/* For code that computes on either float in float64. */
#define FLOATS_IN_FLOAT64(each, ...) \
    each(TD_FLOAT32, float64, __VA_ARGS__) each(TD_FLOAT64, float64, __VA_ARGS__)

/* For code that computes on bytes in float32. */
#define UINT8_PICTURES(each, ...) each(TD_UINT8, float32, __VA_ARGS__)
#define PICTURES(each, ...) FLOAT32_ONLY(each, __VA_ARGS__) UINT8_PICTURES(each, __VA_ARGS__)

/* For code that only moves elements: one variant for each element size. */
#define BY_SIZE(each, ...)                                                         \
    each(TD_BOOL8, size1, __VA_ARGS__) each(TD_UINT8, size1, __VA_ARGS__)           \
    each(TD_INT8, size1, __VA_ARGS__) each(TD_INT16, size2, __VA_ARGS__)           \
    each(TD_UINT16, size2, __VA_ARGS__) each(TD_FLOAT16, size2, __VA_ARGS__)       \
    each(TD_FLOAT32, size4, __VA_ARGS__) each(TD_INT32, size4, __VA_ARGS__)        \
    each(TD_FLOAT64, size8, __VA_ARGS__) each(TD_INT64, size8, __VA_ARGS__)

/* For code that makes views, or looks at the dtype itself: one variant for all. */
#define ANY_DTYPE(each, ...)                                                       \
    each(TD_BOOL8, float32, __VA_ARGS__) each(TD_UINT8, float32, __VA_ARGS__)       \
    each(TD_INT8, float32, __VA_ARGS__) each(TD_INT16, float32, __VA_ARGS__)       \
    each(TD_UINT16, float32, __VA_ARGS__) each(TD_FLOAT16, float32, __VA_ARGS__)   \
    each(TD_FLOAT32, float32, __VA_ARGS__) each(TD_INT32, float32, __VA_ARGS__)    \
    each(TD_FLOAT64, float32, __VA_ARGS__) each(TD_INT64, float32, __VA_ARGS__)
/* clang-format on */
