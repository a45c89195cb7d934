/* What a file needs to define ONNX operators. Each is a row of its family's table, and a function
 * that lowers a node to the operators of kernels/.
 *
 * A graph's errors are sticky, so such a function need not check each step. It only must not look
 * into a value that it has made without checking for NULL. */
#pragma once

#include "graph/emit.h"
#include "graph/onnx/operators/call.h"

#include <inttypes.h>
#include <string.h>

enum { FIRST_OPSET = 7, LAST_OPSET = 29 };

/* The name of an operator outside the default domain starts with its domain. */
#define MICROSOFT "com.microsoft."

struct rewriter;

#define DTYPE_BIT(dtype) (1U << (dtype))

enum {
    ANY_DTYPE = 0,
    BYTE_DTYPES = DTYPE_BIT(TD_INT8) | DTYPE_BIT(TD_UINT8),
    BOOL_DTYPE = DTYPE_BIT(TD_BOOL8),
    FLOAT_DTYPES = DTYPE_BIT(TD_FLOAT32) | DTYPE_BIT(TD_FLOAT64),
    NUMBER_DTYPES = FLOAT_DTYPES | DTYPE_BIT(TD_INT32) | DTYPE_BIT(TD_INT64),
    INTEGER_DTYPES = (NUMBER_DTYPES & ~FLOAT_DTYPES) | DTYPE_BIT(TD_INT8) | DTYPE_BIT(TD_UINT8) |
                     DTYPE_BIT(TD_INT16) | DTYPE_BIT(TD_UINT16),
    NARROW_INTEGER_DTYPES = INTEGER_DTYPES & ~NUMBER_DTYPES,
};

typedef struct {
    const char *name;
    onnx_attribute_type type;
    bool required;
    bool per_axis;  /* a list with an item for each spatial axis, of which three are supported */
    bool fixed;     /* an integer of which only `value` is supported */
    int64_t value;  /* for a dtype, the default; 0 stands for the call's */
    float fallback; /* of an activation's parameter */
    const char *const
        *choices; /* the texts that are supported, if not all; the first is the default */
} onnx_attribute_spec;

/* clang-format off */
#define ATTRIBUTES(...) ((const onnx_attribute_spec[]){__VA_ARGS__, {NULL}})
#define IN(...) {__VA_ARGS__}
#define OUT(...) {__VA_ARGS__}
#define CHOICES(...) .choices = (const char *const[]){__VA_ARGS__, NULL}
/* clang-format on */

/* The roles of an operator's inputs and outputs. The call's dtype is that of the first DATA or
 * SHAPE_ONLY input, or else of the first input. */
enum {
    DATA = 1,   /* has the call's dtype */
    SHAPE_ONLY, /* the same, but its elements are not read */
    ANY_DATA,   /* has any dtype */
    CARRIED,    /* an output with the dtype of the input at its place */
    BOOLS,
    INDICES,            /* int64, or in an input int32 too */
    SETTING,            /* is read while the node is lowered; see graph/onnx/flow.h */
    STATISTIC,          /* an output of float32 */
    TYPED_BY_ATTRIBUTE, /* an output whose dtype an attribute gives */
    GENERATOR,          /* a last input that the file lacks: the state of the node's noise */
    TYPED_BY_OPERATOR,  /* an output whose dtype `output_dtype` gives */
    TABLE,        /* an input of which a few rows are read, so that a float16 is not widened */
    QUANTIZATION, /* a last input that the file lacks: the scale and zero point of input 0's bytes
                   */
    REFUSED,      /* an input that is not supported */

    MAYBE = 16,    /* a flag for an input that may be absent */
    REPEATED = 32, /* a flag that lets the last tensor come any number of times */
    MAX_ROLES = 12,
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): rows give the first members in order */
struct onnx_operator {
    const char *name;
    uint8_t inputs[MAX_ROLES + 1], outputs[MAX_ROLES + 1]; /* their roles, ending with 0 */
    unsigned dtypes;                                       /* of the call */
    /* Returns the first output, and puts any others into call->outputs. */
    struct value *(*lower)(struct onnx_call *call);
    operator_id kernel;                    /* for a function that lowers several operators */
    const onnx_attribute_spec *attributes; /* those of every opset; may be NULL */
    /* Optional. Runs at the load, when call->inputs has only the constants. It may replace those
     * after the first by other constants or NULL, and returns whether it has. */
    bool (*prepare)(struct onnx_call *call);
    bool moves; /* its results have only elements of its DATA inputs */
    /* Returns 0 if that output is not supported. */
    td_dtype (*output_dtype)(const struct onnx_node *node, size_t output);
    /* In place of `lower`: replaces the node by others at the load (graph/onnx/rewrite.h). */
    void (*expand)(struct rewriter *rewriter, const struct onnx_node *node);
    /* Optional. Says what a weight that the node gives is made of. The inputs are constants. */
    void (*decode)(struct onnx_call *call, struct encoded_weight *weight);
    /* Optional. A second node, which gives the file's outputs. It has the same attributes, and
     * reads the outputs of the first and then as many of its inputs as it has roles for. */
    const struct onnx_operator *finish;
};

static inline size_t role_count(const uint8_t *roles) {
    return strlen((const char *)roles);
}

static inline bool takes_quantization(const struct onnx_operator *op) {
    return strchr((const char *)op->inputs, QUANTIZATION);
}

/* That of tensor number `index`, with its MAYBE. It is 0 if the operator has no such tensor. */
static inline int role_at(const uint8_t *roles, size_t index) {
    size_t count = role_count(roles);
    if (index >= count && (count == 0 || !(roles[count - 1] & REPEATED)))
        return 0;
    return roles[index < count ? index : count - 1] & ~REPEATED;
}

/* That of a node's input, without the flags. */
static inline int input_role(const struct onnx_node *node, size_t index) {
    return role_at(node->op->inputs, index) & ~MAYBE;
}
