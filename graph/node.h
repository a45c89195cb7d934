/* Calling an operator's plan function for a node. */
#pragma once

#include "graph/graph.h"
#include "kernels/build.h"

const operator_build *node_build(const struct node *node, isa set);

size_t node_result_bytes(const struct node *node);

/* The place of an argument in the operator's schema. It asserts that there is one of that name, so
 * that a misspelling cannot turn a fusion off unnoticed. */
size_t argument_place(const operator_row *op, td_text name);

/* For the attributes of two nodes of one operator. */
bool same_attributes(const operator_row *op, const attribute *a, const attribute *b);

/* The argument that gives input number `index`. */
const arg_spec *input_spec(const operator_row *op, size_t index);

/* Puts the node's arguments into `state`, which is zeroed, and plans. The caller has set
 * plan->inputs, room for plan->results, and the hints. If the state is to outlast the graph, `keep`
 * gets its lists. */
bool node_plan(const struct node *node, isa set, void *state, op_plan *plan, struct arena *keep,
               td_error *error);

/* The number of the input that `field`, a tensor in `state`, stands for. */
size_t input_of_field(const operator_row *op, const void *state, const td_tensor *field);
