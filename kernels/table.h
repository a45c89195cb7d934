/* The operators that there are: operators.def, as data. */
#pragma once

#include "kernels/isa.h"
#include "kernels/schema.h"

/* Flags for a row of the table. */
enum {
    ALONE = 0,
    PLANEWISE = 1,  /* keeps planes apart, so it may run plane by plane with its neighbours */
    INTERNAL = 2,   /* only the importer and the passes use it, and `ops` does not list it */
    ACTIVATION = 4, /* a unary function of floats, which an epilogue can apply */
};

typedef struct {
    const char *name;
    unsigned traits;
    /* Its builds, NULL for a dtype that it does not take. */
    const struct operator_build *builds[ISA_COUNT][TD_DTYPE_END];
} operator_row;

extern const operator_row operator_table[];
extern const size_t operator_count;

/* NULL if there is none of that name. */
const operator_row *operator_find(td_text name);

const schema *operator_schema(const operator_row *op);
