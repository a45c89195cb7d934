/* What a file in ops/ needs to define an operator. docs/architecture.md walks through one. */
#pragma once

#include "kernels/build.h"
#include "kernels/simd/simd.h"

#include <inttypes.h>

/* Rows of a schema. Each names the state's type and a field in it, which is the argument's name
 * too; then come the summary and any other fields of arg_spec. */
#define ARG(state, field, ...) \
    { #field, offsetof(state, field), __VA_ARGS__ }
#define REQUIRED .presence = ARG_REQUIRED
#define OPTIONAL .presence = ARG_OPTIONAL
#define TENSOR_ARG(state, field, ...) ARG(state, field, ARG_TENSOR, __VA_ARGS__, REQUIRED)
#define PLANES_ARG(state, field, summary) TENSOR_ARG(state, field, summary, .least_rank = 2)

#define DEFINE_OPERATOR(name, state, args, plan_function, summary)                  \
    _Static_assert(sizeof(state) <= STATE_BYTES, "the state fits in a step");       \
    _Static_assert(sizeof(args) / sizeof *(args) <= MAX_ARGS, "the arguments fit"); \
    const operator_build JOIN(name, VARIANT_SUFFIX) = {                             \
        {summary, args, sizeof(args) / sizeof *(args)}, sizeof(state), plan_function}

/* Where a task writes the result's element number `index`. */
static inline element *task_output(const task *work, int64_t index) {
    return (element *)work->output + (index - work->output_start);
}
