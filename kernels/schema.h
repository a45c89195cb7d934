/* An operator's arguments as a table, which drives checking, defaults, messages and help. */
#pragma once

#include "kernels/attribute.h"

typedef struct {
    int64_t height, width;
} pair;

typedef struct {
    int64_t top, bottom, left, right;
} sides;

typedef struct {
    int count;
    int64_t items[TD_MAX_RANK];
} integers;

typedef struct {
    size_t count;
    const double *items;
} number_list;

/* The inputs of an ARG_TENSORS argument, which follow those of all other arguments. */
typedef struct {
    size_t first, count;
} input_list;

/* Beside each type: the C type of its field, and what an absent ARG_OPTIONAL one is left as. */
typedef enum {
    ARG_TENSOR,  /* td_tensor; dtype 0 */
    ARG_TENSORS, /* input_list; a count of 0 */
    ARG_NUMBERS, /* number_list, from one or a list of any length; a count of 0 */
    ARG_INTEGER, /* int64_t */
    ARG_SEED,    /* uint64_t */
    ARG_FLOAT,   /* double; NaN */
    ARG_SCALAR,  /* attribute: a number for scalar_store, with all the bits of an integer */
    ARG_BOOL,    /* bool */
    ARG_PAIR,    /* pair; zeros */
    ARG_PADS,    /* sides */
    ARG_LIST,    /* integers */
    ARG_CHOICE,  /* int, an index into `choices` */
    ARG_DTYPE,   /* td_dtype */
} arg_type;

typedef enum { ARG_DEFAULTED, ARG_REQUIRED, ARG_OPTIONAL } arg_presence;

#define ANY_INTEGER (-TD_MAX_COUNT)

typedef struct {
    const char *name;
    size_t offset; /* of its field in the operator's state */
    arg_type type;
    const char *summary;
    double fallback;            /* the default: a number, a flag, a choice or a dtype */
    int64_t least;              /* of an integer, or of each in a pair, pads or list */
    const char *const *choices; /* ends with NULL */
    arg_presence presence;
    int least_rank;      /* of a tensor */
    td_dtype dtype;      /* of a tensor that does not share the call's dtype */
    bool finite : 1;     /* a float that may be neither NaN nor infinite */
    bool strided : 1;    /* a tensor that may come with any strides; see op_plan.inputs */
    bool broadcasts : 1; /* a tensor for which a number may stand */
    bool internal : 1;   /* only the importer and the passes give it, and `ops` does not list it */
    bool is_length : 1;  /* lengths of axes or places on them, which a new shape may change */
    bool any_dtype : 1;  /* a tensor whose dtype the plan function checks */
} arg_spec;

/* Rows of a schema. Each names the state's type and a field in it, which is the argument's name
 * too; then come the summary and any other fields of arg_spec. ARG_IN is for a member's field. */
#define ARG(state, field, ...) \
    { #field, offsetof(state, field), __VA_ARGS__ }
#define ARG_IN(state, member, field, ...) \
    { #field, offsetof(state, member.field), __VA_ARGS__ }
#define REQUIRED .presence = ARG_REQUIRED
#define OPTIONAL .presence = ARG_OPTIONAL
#define TENSOR_ARG(state, field, ...) ARG(state, field, ARG_TENSOR, __VA_ARGS__, REQUIRED)
#define PLANES_ARG(state, field, summary) TENSOR_ARG(state, field, summary, .least_rank = 2)

/* No operator has more arguments than this. */
enum { MAX_ARGS = 32 };

typedef struct {
    const char *summary;
    const arg_spec *args;
    size_t count;
    const char *const *results; /* their names, ending with NULL; NULL for a single result */
} schema;

size_t schema_result_count(const schema *known);

/* The type's name in the `ops` method, such as "pair". */
const char *arg_type_name(arg_type type);

/* The default of an ARG_DEFAULTED argument: a number, a flag or text. */
attribute arg_default(const arg_spec *spec);

/* The place of the argument of that name, or `count` if there is none. */
size_t schema_find(const schema *known, td_text name);

/* Finds the place in the schema of a call's next argument. `given` has the values so far, each at
 * its place, and NULL elsewhere. Fails on a repeat, and on an unknown name with those there are. */
bool schema_place(const schema *known, td_text name, const attribute *const given[MAX_ARGS],
                  size_t *place, td_error *error);

/* Checks a value, or takes the default for NULL, and writes the C type that the spec stands for. */
bool arg_read(const arg_spec *spec, const attribute *given, void *field, td_error *error);
