/* One build of an operator: for one instruction set and one dtype. */
#pragma once

#include "kernels/plan.h"

typedef struct operator_build {
    schema schema;
    size_t state_bytes;
    /* `state` comes with the arguments in it, and zeros elsewhere. It stays where it is. */
    bool (*plan)(void *state, plan *job, td_error *error);
} operator_build;
