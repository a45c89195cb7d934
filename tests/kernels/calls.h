/* Writing down a call of an operator: CALL("pad", tensor_arg("x", x), number_arg("pads", 1)). */
#pragma once

#include "graph/graph.h"

typedef enum { GIVEN_ATTRIBUTE, GIVEN_TENSOR, GIVEN_TENSORS, GIVEN_RESULT } argument_kind;

typedef struct {
    td_text name;
    argument_kind kind;
    attribute value;
    td_tensor tensor;
    const int64_t *strides; /* of that; NULL for row-major */
    const td_tensor *tensors;
    size_t count, step;
} argument;

typedef struct {
    const char *op;
    size_t count;
    argument args[MAX_ARGS];
    bool in_model, batch_invariant;
} call;

#define CALL(op, ...) \
    ((call){op, sizeof((argument[]){__VA_ARGS__}) / sizeof(argument), {__VA_ARGS__}})

argument tensor_arg(const char *name, td_tensor tensor);
argument view_arg(const char *name, td_tensor first, const int64_t *strides); /* keeps `strides` */
argument tensors_arg(const char *name, const td_tensor *tensors, size_t count); /* keeps those */
argument result_arg(const char *name, size_t step);
argument number_arg(const char *name, double number);
argument integer_arg(const char *name, int64_t integer);
argument bool_arg(const char *name, bool flag);
argument text_arg(const char *name, const char *text);
argument list_arg(const char *name, integers list);
argument numbers_arg(const char *name, const double *items, size_t count); /* keeps `items` */
argument pair_arg(const char *name, pair both);
argument pads_arg(const char *name, sides pads);

/* The call with one more argument, or with another value for one that it has. */
call with_arg(call base, argument arg);

/* The call as a node of a model. */
call in_model(call base);

/* As it would be typed. The text lasts until the next use. */
const char *describe_call(const call *described);

/* Makes the value for a tensor that a call is given. */
typedef struct value *input_maker(struct graph *graph, const td_tensor *tensor,
                                  const int64_t *strides, void *context);

/* `results` has the first results of the calls before. With `make_input` NULL, tensors are inputs.
 */
struct node *add_call(struct graph *graph, const call *added, struct value *const *results,
                      input_maker *make_input, void *context);
