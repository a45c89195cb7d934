/* What a file needs to define an operator. CONTRIBUTING.md walks through one. */
#pragma once

#include "kernels/build.h"
#include "kernels/simd/simd.h"

#include <inttypes.h>

/* An operator with several results ends with RESULTS("first", "second"). */
#define DEFINE_OPERATOR(name, state, args, plan_function, summary, ...)             \
    _Static_assert(sizeof(state) <= STATE_BYTES, "the state fits in a step");       \
    _Static_assert(sizeof(args) / sizeof *(args) <= MAX_ARGS, "the arguments fit"); \
    const operator_build JOIN(name, VARIANT_SUFFIX) = {                             \
        {summary, args, sizeof(args) / sizeof *(args), __VA_ARGS__}, sizeof(state), plan_function}

#define RESULTS(...)                   \
    .results = (const char *const[]) { \
        __VA_ARGS__, NULL              \
    }

/* Where a phase writes the result's element number `index`. */
static inline element *work_output(const struct work *work, int64_t index) {
    return (element *)work->output + (index - work->output_start);
}
