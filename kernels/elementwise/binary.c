/* Turns each row of binary.def into a loop and an operator. bias_add shares that of add. */
#include "kernels/elementwise/binary.h"

#include "kernels/elementwise/loop.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/geometry/broadcast.h"
#include "kernels/operator.h"

#include <math.h>

ALWAYS_INLINE mask same(vec a, vec b) {
#ifdef ELEMENT_IS_BOOL8
    return (mask)((a != 0) == (b != 0));
#else
    return (mask)(a == b);
#endif
}

#ifdef ELEMENT_IS_FLOAT

#include "kernels/simd/pow.h"

/* Which of two NaNs survives a sum or a product would depend on the order that the compiler gave
 * the operands. With b cleared, it is always a's. */
ALWAYS_INLINE vec clear_beside_nan(vec b, vec a) {
    return vec_keep(mask_numbers(a), b);
}

/* In float64, as a `scale` rounded to float32 would show where the two terms cancel. */
ALWAYS_INLINE vec scaled_sum(vec a, vec b, const struct parameters *parameters) {
    b = clear_beside_nan(b, a);
    if (__builtin_expect(parameters->alpha_is_one, true))
        return a + b;
    /* gcc would broadcast a number to a wide vector lane by lane, through memory. */
    typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
    doubles scale = parameters->exact_alpha - (doubles){0};
    union {
        doubles halves[2];
        wide_vec whole;
    } scales = {{scale, scale}};
    return NARROW(WIDEN(a) + scales.whole * WIDEN(b));
}

ALWAYS_INLINE vec difference(vec a, vec b) {
    return a - b;
}

ALWAYS_INLINE vec product(vec a, vec b) {
    return a * clear_beside_nan(b, a);
}

ALWAYS_INLINE vec quotient(vec a, vec b) {
    return a / b;
}

ALWAYS_INLINE vec power(vec a, vec b) {
    return vec_pow(a, b);
}

/* The exact remainder takes a long division, which libm does. */
ALWAYS_INLINE vec truncated_remainder(vec a, vec b) {
    for (int lane = 0; lane < LANES; lane++)
        a[lane] = BY_PRECISION(fmodf, fmod)(a[lane], b[lane]);
    return a;
}

ALWAYS_INLINE vec floored_remainder(vec a, vec b) {
    vec rest = truncated_remainder(a, b);
    mask opposite = ((mask)(rest < 0) & (mask)(b > 0)) | ((mask)(rest > 0) & (mask)(b < 0));
    return vec_copysign(vec_select(opposite, rest + b, rest), b);
}

ALWAYS_INLINE vec unless_nan(vec a, vec y) {
    return vec_select(mask_numbers(a), y, a);
}

#elif !defined ELEMENT_IS_BOOL8

ALWAYS_INLINE vec difference(vec a, vec b) {
    return (vec)((unsigned_vec)a - (unsigned_vec)b);
}

ALWAYS_INLINE vec product(vec a, vec b) {
    return (vec)((unsigned_vec)a * (unsigned_vec)b);
}

ALWAYS_INLINE vec scaled_sum(vec a, vec b, const struct parameters *parameters) {
    vec scaled = parameters->alpha_is_one ? b : product(b, parameters->alpha);
    return (vec)((unsigned_vec)a + (unsigned_vec)scaled);
}

/* The processor would trap on a divisor of 0, and on -1 under the lowest integer. */
ALWAYS_INLINE vec safe_divisor(vec b) {
    return vec_select((mask)(b == 0) | (mask)(b == -1), vec_splat(1), b);
}

ALWAYS_INLINE vec quotient(vec a, vec b) {
    return vec_keep((mask)(b != 0),
                    vec_select((mask)(b == -1), vec_negate(a), a / safe_divisor(b)));
}

/* By repeated squaring. Under a negative exponent, only 1 and -1 do not round to 0. */
ALWAYS_INLINE vec power(vec a, vec b) {
    vec y = vec_keep((mask)(b >= 0) | (mask)(vec_abs(a) == 1), vec_splat(1));
    for (vec bits = vec_select((mask)(b < 0), b & 1, b); mask_any((mask)bits); bits >>= 1) {
        y = vec_select((mask)((bits & 1) != 0), product(y, a), y);
        a = product(a, a);
    }
    return y;
}

ALWAYS_INLINE vec truncated_remainder(vec a, vec b) {
    return a % safe_divisor(b);
}

ALWAYS_INLINE vec floored_remainder(vec a, vec b) {
    vec rest = truncated_remainder(a, b);
    return rest + vec_keep((mask)(rest != 0) & (mask)((rest ^ b) < 0), b);
}

enum { LAST_BIT = 8 * ELEMENT_BYTES - 1 };

ALWAYS_INLINE vec shifted_left(vec a, vec b) {
    return vec_keep((mask)((b & LAST_BIT) == b),
                    (vec)((unsigned_vec)a << (unsigned_vec)(b & LAST_BIT)));
}

ALWAYS_INLINE vec shifted_right(vec a, vec b) {
    return a >> vec_select((mask)((b & LAST_BIT) == b), b, vec_splat(LAST_BIT));
}

ALWAYS_INLINE vec unless_nan(vec a, vec y) {
    (void)a;
    return y;
}

#endif

typedef struct {
    struct elementwise elementwise;
    td_tensor a, b;
} binary;

static bool plan_binary(binary *op, const arg_spec *parameter, compiled_loop loop, op_plan *plan,
                        td_error *error) {
    double alpha = op->elementwise.alpha = parameter ? op->elementwise.alpha : 1;
    bool is_held = !isnan(alpha) && (double)element_of(alpha) == alpha;
    if (parameter && !is_held && !IS_FLOAT)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: expected a whole number that %s holds, got %g", parameter->name,
                       td_dtype_name(op->a.dtype), alpha);
    if (!plan_broadcast(plan, &op->a, &op->b, error))
        return false;
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){loop, LANES, {&op->a, &op->b}});
    return true;
}

#define ALPHA(name, value, summary) \
    { name, offsetof(binary, elementwise.alpha), ARG_FLOAT, summary, .fallback = (value) }
#define OPERAND(field, summary) \
    TENSOR_ARG(binary, field, summary, .strided = true, .broadcasts = true)

#define DEFINE_BINARY(name, gives_bools, cost, expression, summary, ...)                   \
    DEFINE_LOOP(name, a, 2, cost, gives_bools, expression)                                 \
    static const arg_spec name##_args[] = {OPERAND(a, "the first operand"),                \
                                           OPERAND(b, "the second operand"), __VA_ARGS__}; \
    static bool plan_##name##_operator(void *state, op_plan *plan, td_error *error) {      \
        const size_t count = sizeof name##_args / sizeof(arg_spec);                        \
        if (gives_bools)                                                                   \
            plan->results[0].dtype = TD_BOOL8;                                             \
        return plan_binary(state, count > 2 ? &name##_args[count - 1] : NULL,              \
                           (compiled_loop){name##_block, cost}, plan, error);              \
    }                                                                                      \
    DEFINE_OPERATOR(name, binary, name##_args, plan_##name##_operator, summary);

#define BINARY(name, dtypes, ...) IF_BUILT_FOR(dtypes, DEFINE_BINARY(name, false, __VA_ARGS__))
#define COMPARISON(name, dtypes, ...) IF_BUILT_FOR(dtypes, DEFINE_BINARY(name, true, __VA_ARGS__))
#include "kernels/elementwise/binary.def"
#undef BINARY
#undef COMPARISON

compiled_loop binary_loop(binary_function function) {
    static const compiled_loop loops[BINARY_COUNT + 1] = {
#define BINARY(name, dtypes, cost, ...) \
    IF_BUILT_FOR(dtypes, [BINARY_##name] = {name##_block, cost}, )
#define COMPARISON(...)
#include "kernels/elementwise/binary.def"
        [BINARY_COUNT] = {NULL}};
    return loops[function];
}

#ifdef ELEMENT_IS_FLOAT
static const arg_spec bias_add_args[] = {
    {"x", offsetof(binary, a), ARG_TENSOR, "the values to add to", REQUIRED, .strided = true},
    {"bias", offsetof(binary, b), ARG_TENSOR,
     "broadcasts to x, or has as many elements as x or as one x[i]; per channel, it is "
     "[C, 1, 1]",
     REQUIRED, .strided = true, .broadcasts = true},
};

static bool plan_bias_add(void *state, op_plan *plan, td_error *error) {
    binary *op = state;
    td_tensor aligned;
    if (!align_bias("bias", &op->b, &op->a, &aligned, error))
        return false;
    elementwise_spec spec = {binary_loop(BINARY_add), LANES, {&op->a, &op->b}};
    if (!td_same_shape(&aligned, &op->b)) {
        plan->inputs[1] = view_row_major(&op->b);
        spec.last_shape = &aligned;
    }
    op->elementwise.alpha = 1;
    plan_same_shape(plan, &op->a);
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise), spec);
    return true;
}

DEFINE_OPERATOR(bias_add, binary, bias_add_args, plan_bias_add, "x + bias, in the shape of x.");
#endif
