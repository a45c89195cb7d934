/* What a file needs to define ONNX operators. Each is a row of its family's table, and a function
 * that lowers a node to the operators of kernels/.
 *
 * A graph's errors are sticky, so such a function need not check each step. It only must not look
 * into a value that it has made without checking for NULL. */
#pragma once

#include "graph/onnx/operators/call.h"
#include "graph/onnx/operators/emit.h"

#include <inttypes.h>
#include <string.h>

enum { FIRST_OPSET = 7, LAST_OPSET = 29 };

#define DTYPE_BIT(dtype) (1U << (dtype))

enum {
    ANY_DTYPE = 0,
    BOOL_DTYPE = DTYPE_BIT(TD_BOOL8),
    FLOAT_DTYPES = DTYPE_BIT(TD_FLOAT32) | DTYPE_BIT(TD_FLOAT64),
    NUMBER_DTYPES = FLOAT_DTYPES | DTYPE_BIT(TD_INT32) | DTYPE_BIT(TD_INT64),
};

typedef struct {
    const char *name;
    onnx_attribute_type type;
    bool required;
    bool per_axis; /* a list with an item for each spatial axis, of which two are supported */
    bool fixed;    /* an integer of which only `value` is supported */
    int64_t value;
    float fallback;             /* of an activation's parameter */
    const char *const *choices; /* the texts that are supported; the first is the default */
} onnx_attribute_spec;

/* clang-format off */
#define ATTRIBUTES(...) ((const onnx_attribute_spec[]){__VA_ARGS__, {NULL}})
#define CHOICES(...) .choices = (const char *const[]){__VA_ARGS__, NULL}
/* clang-format on */

/* A signature has a letter for each tensor, and `*` lets the last one repeat. An input in lower
 * case is optional. The call's dtype is that of the first T or K, or else of the first input.
 *
 *   Inputs                                           Outputs
 *   T  has the call's dtype                          T  has the call's dtype
 *   K  the same, but its elements are not read       B  bool
 *   B  bool                                          I  int64
 *   I  int32 or int64                                F  float32
 *   A  any dtype                                     D  has the dtype that an attribute gives
 *   S  a setting: its elements are read while the node is lowered, so they must follow from
 *      constants and shapes */
struct onnx_operator {
    const char *name;
    const char *inputs, *outputs;
    unsigned dtypes; /* of the call */
    /* Returns the first output, and puts any others into call->outputs. */
    struct value *(*lower)(struct call *call);
    const char *kernel;                    /* for a function that lowers several operators */
    const onnx_attribute_spec *attributes; /* those of every opset; may be NULL */
    /* Optional. Runs at the load, when call->inputs has only the constants. It may replace those
     * after the first by other constants or NULL, and returns whether it has. */
    bool (*prepare)(struct call *call);
};

static inline size_t signature_length(const char *signature) {
    return strcspn(signature, "*");
}
