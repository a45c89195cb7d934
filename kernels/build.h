/* One build of an operator: for one instruction set and one dtype. */
#pragma once

#include "kernels/op_plan.h"

typedef struct operator_build {
    schema schema;
    size_t state_bytes;
    /* `state` comes with the arguments in it, and zeros elsewhere. It stays where it is. */
    bool (*plan)(void *state, op_plan *plan, td_error *error);
} operator_build;
