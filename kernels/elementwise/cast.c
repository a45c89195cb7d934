/* Conversions from `element`, which is float32, float64, int32 or int64. The six narrower dtypes
 * are first widened to float32, which holds all their values.
 *
 * Rounding and clamping are vector code. A change of width is a loop over a group of a fixed
 * length, for which compilers pick better instructions than they do for __builtin_convertvector. */
#include "kernels/elementwise/loop.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/operator.h"
#include "kernels/simd/float16.h"
#include "kernels/unaligned.h"

#include <math.h>

enum { GROUP = VECTOR_BYTES, WIDENED_ELEMENTS = 256, FLOAT32_LANES = VECTOR_BYTES / 4 };

/* How numbers become integers. One that is within the bounds, but not in the dtype, wraps. */
typedef struct {
    element low, high;
    bool truncate;
} rounding;

/* `count` is a multiple of GROUP. */
typedef void conversion(void *restrict to, const void *restrict from, int64_t count, rounding rule);

typedef struct {
    struct elementwise elementwise;
    td_tensor x;
    td_dtype dtype;
    bool truncate;
    conversion *first, *second; /* the second may be NULL, and both are for a plain copy */
    rounding rule;
} cast;

static const arg_spec cast_args[] = {
    TENSOR_ARG(cast, x, "the values to convert", .strided = true),
    ARG(cast, dtype, ARG_DTYPE, "the result's dtype", REQUIRED),
    ARG(cast, truncate, ARG_BOOL, "floats are rounded toward 0, and integers wrap around",
        .internal = true),
};

/* Defines a conversion by its body for one group, from `x` to `y`. */
#define CONVERSION(name, from_type, to_type)                                                       \
    typedef from_type name##_from;                                                                 \
    typedef to_type name##_to;                                                                     \
    ALWAYS_INLINE void name##_group(name##_to *restrict y, const name##_from *restrict x,          \
                                    rounding rule);                                                \
    static void name(void *restrict to, const void *restrict from, int64_t count, rounding rule) { \
        for (int64_t i = 0; i < count; i += GROUP)                                                 \
            name##_group((name##_to *)to + i, (const name##_from *)from + i, rule);                \
    }                                                                                              \
    ALWAYS_INLINE void name##_group(name##_to *restrict y, const name##_from *restrict x,          \
                                    __attribute__((unused)) rounding rule)

/* To floats. */

CONVERSION(to_float32, element, any_float32) {
    for (int i = 0; i < GROUP; i++)
        y[i] = (float)x[i];
}

CONVERSION(to_float64, element, any_float64) {
    for (int i = 0; i < GROUP; i++)
        y[i] = (double)x[i];
}

/* The way leads through float32. So that a float64 is not rounded twice, the bits that float32
 * lacks are first folded into its last one. */
CONVERSION(to_float16, element, any_uint16) {
#ifdef ELEMENT_IS_FLOAT64
    element folded[GROUP];
    for (int i = 0; i < GROUP; i += LANES) {
        const uint64_t lost = (UINT64_C(1) << (52 - 23)) - 1;
        unsigned_vec bits = (unsigned_vec)vec_load(x + i);
        vec_store(folded + i, (vec)((bits | ((bits & lost) + lost)) & ~lost));
    }
    x = folded;
#endif
    float singles[GROUP];
    uint32_t halves[GROUP];
    to_float32_group(singles, x, rule);
    for (int i = 0; i < GROUP; i += FLOAT32_LANES) {
        float32_vec v;
        memcpy(&v, singles + i, sizeof v);
        uint32_vec bits = float16_from_float32(v);
        memcpy(halves + i, &bits, sizeof bits);
    }
    for (int i = 0; i < GROUP; i++)
        y[i] = (uint16_t)halves[i];
}

/* To integers. */

/* Lanes whose lower half, at least, holds the integer. */
ALWAYS_INLINE void round_group(lane_integer *whole, const element *x, rounding rule) {
    UNROLL
    for (int i = 0; i < GROUP; i += LANES) {
        vec v = vec_load(x + i);
#ifdef ELEMENT_IS_FLOAT
        v = vec_keep(mask_numbers(v), rule.truncate ? vec_trunc(v) : v);
#endif
        v = vec_min(vec_max(v, vec_splat(rule.low)), vec_splat(rule.high));
#ifdef ELEMENT_IS_FLOAT
        v += LEAST_WHOLE * (element)1.5;
#endif
        memcpy(whole + i, &v, sizeof v);
    }
}

CONVERSION(to_bool, element, uint8_t) {
    for (int i = 0; i < GROUP; i++)
        y[i] = x[i] != 0;
}

CONVERSION(to_8_bits, element, uint8_t) {
    lane_integer whole[GROUP];
    round_group(whole, x, rule);
    for (int i = 0; i < GROUP; i++)
        y[i] = (uint8_t)whole[i];
}

CONVERSION(to_16_bits, element, any_uint16) {
    lane_integer whole[GROUP];
    round_group(whole, x, rule);
    for (int i = 0; i < GROUP; i++)
        y[i] = (uint16_t)whole[i];
}

CONVERSION(to_int32, element, any_int32) {
#ifdef ELEMENT_IS_FLOAT32
    UNROLL
    for (int i = 0; i < GROUP; i += LANES) {
        vec v = vec_load(x + i);
        vec fitting = vec_keep((mask)(v < 0x1p31F), vec_max(v, vec_splat(-0x1p31F)));
        mask whole = __builtin_convertvector(rule.truncate ? fitting : vec_round(fitting), mask);
        whole |= (mask)(v >= 0x1p31F) & INT32_MAX;
        memcpy(y + i, &whole, sizeof whole);
    }
#else
    lane_integer whole[GROUP];
    round_group(whole, x, rule);
    for (int i = 0; i < GROUP; i++)
        y[i] = (int32_t)whole[i];
#endif
}

static inline int64_t int64_of(double x, bool truncate) {
    if (fabs(x) < 0x1p63)
        return truncate ? (int64_t)x : llrint(x);
    return x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
}

CONVERSION(to_int64, element, any_int64) {
    for (int i = 0; i < GROUP; i++)
        y[i] = IS_FLOAT ? int64_of((double)x[i], rule.truncate) : (int64_t)x[i];
}

/* From the narrow dtypes. */

#ifdef ELEMENT_IS_FLOAT32

#define WIDENING(name, type)            \
    CONVERSION(name, type, element) {   \
        for (int i = 0; i < GROUP; i++) \
            y[i] = (float)x[i];         \
    }

WIDENING(from_uint8, uint8_t)
WIDENING(from_int8, int8_t)
WIDENING(from_uint16, any_uint16)
WIDENING(from_int16, any_int16)

CONVERSION(from_bool, uint8_t, element) {
    for (int i = 0; i < GROUP; i++)
        y[i] = (float)(uint8_t)(x[i] < 1 ? x[i] : 1);
}

CONVERSION(from_float16, any_uint16, element) {
    uint32_t halves[GROUP];
    for (int i = 0; i < GROUP; i++)
        halves[i] = x[i];
    for (int i = 0; i < GROUP; i += LANES) {
        uint32_vec bits;
        memcpy(&bits, halves + i, sizeof bits);
        vec_store(y + i, float32_from_float16(bits));
    }
}

static conversion *const widenings[TD_DTYPE_END] = {
    [TD_BOOL8] = from_bool,    [TD_UINT8] = from_uint8, [TD_INT8] = from_int8,
    [TD_UINT16] = from_uint16, [TD_INT16] = from_int16, [TD_FLOAT16] = from_float16,
};

#else

static conversion *const widenings[TD_DTYPE_END];

#endif

/* The operator. */

static void convert_groups(const cast *op, char *to, const char *from, int64_t count) {
    if (!op->second) {
        op->first(to, from, count, op->rule);
        return;
    }
    const int64_t *bytes = op->elementwise.element_bytes;
    vec widened[WIDENED_ELEMENTS / LANES];
    for (int64_t i = 0; i < count; i += WIDENED_ELEMENTS) {
        int64_t length = smaller(WIDENED_ELEMENTS, count - i);
        op->first(widened, from + i * bytes[1], length, op->rule);
        op->second(to + i * bytes[0], widened, length, op->rule);
    }
}

/* The last group overlaps the one before it. A row that is shorter than one is padded. */
static void convert_row(const cast *op, char *to, const char *from, int64_t count) {
    const int64_t *bytes = op->elementwise.element_bytes;
    if (!op->first) {
        memmove(to, from, (size_t)(count * bytes[0]));
    } else if (count < GROUP) {
        element padded[GROUP] = {0};
        double converted[GROUP];
        memcpy(padded, from, (size_t)(count * bytes[1]));
        convert_groups(op, (char *)converted, (const char *)padded, GROUP);
        memcpy(to, converted, (size_t)(count * bytes[0]));
    } else {
        int64_t last = count - GROUP;
        convert_groups(op, to, from, count - count % GROUP);
        if (count % GROUP)
            convert_groups(op, to + last * bytes[0], from + last * bytes[1], GROUP);
    }
}

static void cast_block(const struct block *block) {
    const cast *op = block->state;
    const int64_t *bytes = op->elementwise.element_bytes;
    for (int64_t row = 0; row < block->rows; row++)
        convert_row(op, (char *)block->output + row * block->output_stride * bytes[0],
                    (const char *)block->inputs->data + row * block->inputs->row_stride * bytes[1],
                    block->columns);
}

static const struct {
    conversion *convert;
    double low, high;
} targets[TD_DTYPE_END] = {
    [TD_FLOAT16] = {to_float16},
    [TD_FLOAT32] = {to_float32},
    [TD_FLOAT64] = {to_float64},
    [TD_BOOL8] = {to_bool},
    [TD_UINT8] = {to_8_bits, 0, UINT8_MAX},
    [TD_INT8] = {to_8_bits, INT8_MIN, INT8_MAX},
    [TD_UINT16] = {to_16_bits, 0, UINT16_MAX},
    [TD_INT16] = {to_16_bits, INT16_MIN, INT16_MAX},
    [TD_INT32] = {to_int32, INT32_MIN, INT32_MAX},
    [TD_INT64] = {to_int64},
};

/* Integers that were widened to float32 wrap too. Floats are clamped in either mode. */
static rounding choose_rounding(const cast *op) {
    td_dtype from = op->x.dtype;
    if (!op->truncate || from == TD_FLOAT16 || from == TD_FLOAT32 || from == TD_FLOAT64)
        return (rounding){element_of(targets[op->dtype].low), element_of(targets[op->dtype].high),
                          op->truncate};
    return (rounding){element_of(-INFINITY), element_of(INFINITY)};
}

static bool plan_cast(void *state, op_plan *plan, td_error *error) {
    cast *op = state;
    (void)error;
    conversion *widening = widenings[op->x.dtype], *target = targets[op->dtype].convert;
    if (op->dtype != op->x.dtype || op->dtype == TD_BOOL8) {
        op->first = widening ? widening : target;
        op->second = widening && op->dtype != TD_FLOAT32 ? target : NULL;
    }
    op->rule = choose_rounding(op);
    plan->results[0].dtype = op->dtype;
    plan_same_shape(plan, &op->x);
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){{cast_block, 8}, LANES, {&op->x}, .expands_repeats = true});
    return true;
}

DEFINE_OPERATOR(cast, cast, cast_args, plan_cast,
                "x in another dtype. To an integer, values are rounded half to even and clamped, "
                "and NaN gives 0.");
