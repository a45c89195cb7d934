/* One node being lowered, and how to read its attributes and settings.
 *
 * What fails sets the graph's error, and returns something harmless: an empty list, or axis 0. */
#pragma once

#include "graph/onnx/nodes.h"

/* What the floats of a weight were made of. All is 0 for plain ones. */
struct encoded_weight {
    struct value *integers, *scales; /* float32; the integers have their zero points taken off */
    int axis;                        /* of the scales; -1 if there is one for all */
    int64_t block;                   /* the elements along that which share a scale; 0 for one */
    int bits;
    bool allows_int16; /* the product may round its other operand */
    bool is_float16;   /* then there are no integers */
};

/* A weight as pack_matrix and pack_filters take it. */
typedef struct {
    struct value *weight, *scales;
    struct packing_args packing;
} weight_form;

struct onnx_call {
    struct graph *graph;
    const struct onnx_node *node;
    struct value **inputs, **outputs; /* as many as the node has */

    /* For `prepare`. */
    int precision;
    struct encoded_weight encoded; /* of input 1 */
    struct packing_args packing;   /* call_pack sets these two; see onnx_node */
    bool has_given_bytes;
};

/* Its items live as long as the graph. */
typedef struct {
    size_t count;
    const int64_t *items;
} integer_list;

/* Makes room for the inputs, which the caller then fills in. */
bool call_start(struct onnx_call *call, struct graph *graph, const struct onnx_node *node);

/* NULL unless the symbol is a constant. Takes NULL too. */
struct value *emit_constant(struct graph *graph, const struct symbol *symbol);

bool call_lower(struct onnx_call *call);

/* The origin `outer`, with the node's name and operator. */
node_origin onnx_origin(node_origin outer, const struct onnx_node *node);

/* Puts the node's name and operator in front of the message. */
void onnx_blame_node(const struct onnx_node *node, td_error *error);

/* For `return call_invalid(call, ...)`. */
#define call_invalid(call, ...) graph_fail((call)->graph, TD_INVALID_ARGUMENT, __VA_ARGS__)

/* Fails if a result would have more axes than a tensor can. */
bool call_allows_rank(struct onnx_call *call, size_t rank);

/* Fails unless input number `index` has a rank from `least` to `most`. */
bool call_expects_rank(struct onnx_call *call, size_t index, int least, int most);

/* Attributes. A text is given as its place among the choices. */
int64_t call_integer(const struct onnx_call *call, const char *name, int64_t fallback);
double call_number(const struct onnx_call *call, const char *name, double fallback);
integer_list call_list(const struct onnx_call *call, const char *name);
const char *call_text(const struct onnx_call *call, const char *name);

/* The setting that is input number `index`. If that is absent, it is the attribute `name`, as older
 * opsets have it; and if that is absent too, or `name` is NULL, it is empty. */
integer_list call_integers(struct onnx_call *call, size_t index, const char *name);
number_list call_numbers(struct onnx_call *call, size_t index, const char *name);

/* The same, for a setting of one element. */
int64_t call_scalar(struct onnx_call *call, size_t index, const char *name, int64_t fallback);

/* The same, for a shape or a list like one: an item for each axis, from `least` to 2^40. */
integers call_shape(struct onnx_call *call, size_t index, int64_t least);

/* An axis of a tensor of that rank, where a negative one counts from the end. */
int call_axis(struct onnx_call *call, int64_t axis, int rank);

/* The same for a list, in which no axis may come twice. */
integers call_axes(struct onnx_call *call, integer_list axes, int rank);

/* The element of a float32 or float64 constant that has only one. False for any other value. */
bool constant_number(const struct value *value, double *number);

/* Packs input 1 for `prepare`, once for each weight, function and pair of parameters. Returns false
 * if it cannot. It is no error for the kernel to decline a weight, such as one with huge filters.
 * `columns` is the N of its product, or 0 to keep its floats. They lie along `column_axis`. */
typedef struct value *pack_function(struct graph *graph, const weight_form *form, pair parameters);
bool call_pack(struct onnx_call *call, pack_function *pack, pair parameters, int64_t columns,
               int column_axis);

/* For each symbol, once all nodes have been prepared. */
void release_packings(const struct symbol *weight);

/* The shape that input 1 had in the file, whether or not it has been packed. */
const td_tensor *call_weight(const struct onnx_call *call);
