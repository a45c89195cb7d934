/* Turns each row of unary.def into a loop and an operator. */
#include "kernels/elementwise/unary.h"

#include "kernels/elementwise/loop.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/operator.h"

#include <math.h>

/* NaN stays NaN. Where the range is empty, the result is `high`. */
ALWAYS_INLINE vec clip(vec x, vec low, vec high) {
    return vec_min(high, vec_max(low, x));
}

#ifdef ELEMENT_IS_FLOAT
#include "kernels/simd/activations.h"
#include "kernels/simd/atan.h"
#include "kernels/simd/quantize.h"
#include "kernels/simd/sin.h"

ALWAYS_INLINE vec clip_to_unit(vec x) {
    return clip(x, vec_splat(0), vec_splat(1));
}
#endif

typedef struct {
    struct elementwise elementwise;
    td_tensor x;
} unary;

#define PARAMETER(field, name, value, summary) \
    { name, offsetof(unary, elementwise.field), ARG_FLOAT, summary, .fallback = (value) }
#define ALPHA(...) PARAMETER(alpha, __VA_ARGS__)
#define BETA(...) PARAMETER(beta, __VA_ARGS__)

#define UNARY(name, dtypes, cost, expression, summary, ...)                              \
    IF_BUILT_FOR(dtypes, DEFINE_LOOP(name, x, 1, cost, false,                            \
                                     expression) static const arg_spec name##_args[] = { \
                             TENSOR_ARG(unary, x, "the values", .strided = true), __VA_ARGS__};)
#include "kernels/elementwise/unary.def"
#undef UNARY

static const struct unary_row {
    compiled_loop loop;
    const arg_spec *args;
    size_t parameter_count;
} unary_rows[UNARY_COUNT] = {
#define UNARY(name, dtypes, cost, ...)                   \
    IF_BUILT_FOR(dtypes,                                 \
                 [UNARY_##name] = {{name##_block, cost}, \
                                   name##_args,          \
                                   sizeof name##_args / sizeof(arg_spec) - 1}, )
#include "kernels/elementwise/unary.def"
#undef UNARY
};

compiled_loop unary_loop(unary_function function) {
    return unary_rows[function].loop;
}

static double parameter_or_default(const struct unary_row *row, size_t index, double given) {
    if (index >= row->parameter_count)
        return 0;
    return isnan(given) ? row->args[1 + index].fallback : given;
}

void activate(const activation *applied, element *data, int64_t row_stride, int64_t rows,
              int64_t columns) {
    const struct unary_row *row = &unary_rows[applied->function];
    if (!row->loop.run)
        return;
    row->loop.run(&(struct block){rows, columns, data, row_stride, &(block_input){data, row_stride},
                                  parameter_or_default(row, 0, applied->alpha),
                                  parameter_or_default(row, 1, applied->beta)});
}

static bool plan_unary(unary *op, const struct unary_row *row, op_plan *plan, td_error *error) {
    for (size_t i = 0; i < row->parameter_count; i++) {
        double parameter = i == 0 ? op->elementwise.alpha : op->elementwise.beta;
        if (IS_FLOAT ? isnan(parameter) : parameter != trunc(parameter))
            return td_fail(error, TD_INVALID_ARGUMENT, "%s: expected a %s, got %g",
                           row->args[1 + i].name, IS_FLOAT ? "number" : "whole number", parameter);
    }
    plan_same_shape(plan, &op->x);
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){row->loop, LANES, {&op->x}});
    return true;
}

#define UNARY(name, dtypes, cost, expression, summary, ...)                            \
    IF_BUILT_FOR(                                                                      \
        dtypes, static bool plan_##name(void *state, op_plan *plan, td_error *error) { \
            return plan_unary(state, &unary_rows[UNARY_##name], plan, error);          \
        } DEFINE_OPERATOR(name, unary, name##_args, plan_##name, summary);)
#include "kernels/elementwise/unary.def"
