/* The operators that there are: operators.def, as data. */
#pragma once

#include "kernels/isa.h"
#include "kernels/schema.h"

typedef enum {
    ALONE,     /* runs by itself */
    PLANEWISE, /* keeps planes apart, so it may be fused with its neighbours */
    RECTIFIER, /* is planewise, and is what `plan.rectify` does to another operator's result */
} fusion_trait;

typedef struct {
    const char *name;
    fusion_trait trait;
    /* Its builds, NULL for a dtype that it does not take. */
    const struct operator_build *builds[ISA_COUNT][TD_INT64 + 1];
} operator_row;

extern const operator_row operator_table[];
extern const size_t operator_count;

/* NULL if there is none of that name. */
const operator_row *operator_find(td_text name);

const schema *operator_schema(const operator_row *op);
