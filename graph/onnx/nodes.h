/* What a loaded model is: one list of ONNX nodes, in an order in which they can run.
 *
 * Local functions are inlined, and so are both branches of an If. The nodes of a branch have a
 * guard, which is a symbol that only gets a value if that branch is taken. The body of a loop is
 * inlined once, as flatten_loops.c says. */
#pragma once

#include "graph/onnx/model.h"
#include "kernels/gemm/operands.h"

/* A tensor that the file names. It stands for another value in each graph that the model is added
 * to, unless it is a constant. */
struct symbol {
    size_t index;
    td_tensor tensor;          /* its dtype, and the shape of a constant */
    struct constant *constant; /* held by the model */
    bool has_4_bits;           /* it is an int8 or a uint8 that stands for an int4 or a uint4 */
    struct symbol *next;

    /* Only loading uses the rest. */
    struct onnx_node *producer;
    struct symbol *alias; /* takes its place everywhere */
    bool from_elements;   /* it depends on the inputs' elements, and not just on their shapes */
    bool from_constants;  /* it depends on no input at all */
    bool feeds_setting;   /* a setting or a guard follows from its elements */
    bool must_fold;       /* that setting follows from constants and shapes alone */
    size_t readers;
    struct onnx_node *last_reader; /* of those that read only constants, with this one first */
    struct weight_packing *packings;
};

/* The numbers are ONNX's, up to the last. */
typedef enum {
    ONNX_FLOAT = 1,
    ONNX_INT = 2,
    ONNX_STRING = 3, /* kept as its place among the choices, or as text if there are none */
    ONNX_TENSOR = 4,
    ONNX_GRAPH = 5,
    ONNX_FLOATS = 6,
    ONNX_INTS = 7,
    ONNX_STRINGS = 8, /* kept as integers, each a place among the choices */
    ONNX_DTYPE = 100, /* an integer in the file, kept as a td_dtype */
} onnx_attribute_type;

typedef struct {
    const char *name;
    onnx_attribute_type type;
    int64_t integer;
    float number;
    size_t count;
    const void *items;
    struct symbol *tensor;
} onnx_attribute;

struct onnx_node {
    const struct onnx_operator *op;
    const char *label;
    int opset;
    td_dtype dtype; /* the call's; see operators/operator.h */
    /* An absent one is NULL. There are at least as many as the operator's signature has. */
    struct symbol **inputs, **outputs;
    size_t input_count, output_count;
    onnx_attribute *attributes;
    size_t attribute_count;
    struct symbol *guard;      /* may be NULL */
    const td_tensor *unpacked; /* the weight's shape, if input 1 has been replaced by its packing */
    struct packing_args packing;
    bool has_given_bytes; /* that packing multiplies the bytes which its QUANTIZATION gives */
    bool rounds_input;    /* input 0 has yet to be rounded to those */
    bool feeds_only_data; /* no setting follows from its elements, so they need not be constants */
    bool must_fold;       /* as one of its outputs must, so it is folded at any size */

    /* Only loading uses the rest. */
    struct onnx_node *next; /* in the file's order */
    bool is_deferred;       /* it decodes a weight, and is not folded; see products.c */
    size_t inputs_sorted;
    enum { NODE_UNSORTED, NODE_SORTING, NODE_SORTED } state;
};

struct model {
    struct arena arena; /* holds the model itself */
    model_description description;
    bool dry_run;
    struct symbol **inputs, **outputs; /* in the order of the description */
    struct onnx_node **nodes;
    size_t node_count;
    struct symbol *symbols; /* the newest first */
    size_t symbol_count;
    const struct flow *flow; /* NULL unless it is dynamic */
};

/* NULL if the node has none of that name. */
const onnx_attribute *onnx_attribute_find(const struct onnx_node *node, const char *name);

/* Whether two nodes differ in nothing but their tensors. */
bool onnx_same_operation(const struct onnx_node *a, const struct onnx_node *b);

/* `needed` has a flag for each symbol. Says whether one of the node's outputs has it set. */
bool onnx_node_is_needed(const struct onnx_node *node, const bool *needed);

/* Sets the flag of every symbol that one with its flag set depends on. */
void onnx_mark_needed(const struct model *model, bool *needed);
