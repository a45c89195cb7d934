/* The operators that there are: operators.def, as data. */
#pragma once

#include "kernels/isa.h"
#include "kernels/schema.h"

/* Flags for a row of the table. */
enum {
    ALONE = 0,
    PLANEWISE = 1,   /* keeps planes apart, so it may run plane by plane with its neighbours */
    INTERNAL = 2,    /* only the importer and the passes use it, and `ops` does not list it */
    ELEMENTWISE = 4, /* each element of the result follows from those at its place in the inputs */
    ACTIVATION = 8,  /* a unary function of floats, which an epilogue can apply */
    HAS_EPILOGUE = 16, /* takes the arguments of kernels/gemm/epilogue.h */
    CONVOLUTION = 32, /* its channels come before the last two axes; those of others are the last */
    TRAILING_NORM = 64, /* normalises over the axes from `axis` on, and takes a weight for those */
    INDEXED = 128,      /* its second input has indices into its first */
    RECURRENT = 256,    /* its tensors have their samples along axis 1 */
    STATEFUL = 512,     /* each run changes its input, so it is never folded */
    /* Values decide the length of axis 0 of its results. They are planned as long as they can be,
     * and a further result, which the schema does not name, says how many rows of each are written.
     */
    COUNTED = 1 << 12,
};

/* OP_conv, OP_relu and so on: an operator's place in the table. */
typedef enum {
#define SOURCE(...)
#define OPERATOR(name, ...) OP_##name,
#include "kernels/operators.def"
#undef OPERATOR
#undef SOURCE
    OPERATOR_COUNT,
} operator_id;

typedef struct {
    const char *name;
    operator_id id;
    unsigned traits;
    /* Its builds, NULL for a dtype that it does not take. */
    const struct operator_build *builds[ISA_COUNT][TD_DTYPE_END];
} operator_row;

extern const operator_row operator_table[OPERATOR_COUNT];

/* NULL if there is none of that name. */
const operator_row *operator_find(td_text name);

const schema *operator_schema(const operator_row *op);
