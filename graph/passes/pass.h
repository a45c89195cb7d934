/* What a pass is made of.
 *
 * A pass is a function that is shown each node in order. It looks back at the nodes that give the
 * inputs, and if they match its pattern, it adds new nodes and replaces the node's result. New
 * nodes go in front of the one that is shown, and take its origin. A node goes away when its last
 * use does, so `uses` is always exact.
 *
 * A pass compares lengths only with one another and with 1, and gets at elements only through
 * read_constant, so that its work holds for other lengths too (graph/template.h).
 *
 * A rewrite that may change bits applies only where every node of the pattern has relaxed_order. */
#pragma once

#include "graph/emit.h"

typedef void pass_function(struct graph *graph, struct node *node);

#define PASS(name) pass_function name##_pass;
#include "graph/passes/passes.def"
#undef PASS

/* Shows the pass every node. Afterwards no node or output has a replaced value. */
void run_pass(struct graph *graph, pass_function *pass);

/* Makes all that use `old`, a result of the node that is shown, use `fresh` instead, which has the
 * same dtype and shape. Does nothing if `fresh` is NULL. */
void replace_value(struct graph *graph, struct value *old, struct value *fresh);

/* As emit_op, but returns NULL, and no error, if the operator refuses the arguments. */
struct value *try_op(struct graph *graph, operator_id op, const node_arg *args, size_t count);

/* Removes the nodes behind a new value that has found no use. Takes NULL too. */
void discard_value(struct graph *graph, struct value *value);

/* Adds a node like `node`, with these arguments in place of its own or beside them. Returns its
 * first result, or NULL, and no error, if the operator refuses them. */
struct value *amend_node(struct graph *graph, const struct node *node, const node_arg *args,
                         size_t count);

/* These two take NULL too. The second says whether its operator has any of the traits. */
static inline bool node_is(const struct node *node, operator_id op) {
    return node && node->op->id == op;
}

static inline bool node_has_trait(const struct node *node, unsigned traits) {
    return node && (node->op->traits & traits);
}

/* The node that gives this value, if its operator is `op`; else NULL. Takes NULL too. */
struct node *producer(const struct value *value, operator_id op);

/* The same, if it has relaxed_order and nothing else uses the value. */
struct node *sole_producer(const struct value *value, operator_id op);

/* Whether the operator has an argument of this name. The functions below assert that it has. */
bool node_takes(const struct node *node, const char *name);

bool node_has(const struct node *node, const char *name);

/* An argument as the node has it, to be given to another. */
node_arg node_argument(const struct node *node, const char *name);

/* NULL if it is absent. */
struct value *node_input(const struct node *node, const char *name);

/* An argument that is no tensor, or else its default. Without one, its kind is ATTRIBUTE_NONE. */
attribute node_attribute(const struct node *node, const char *name);

/* The same for a number or a flag; NaN if there is none. */
double node_number(const struct node *node, const char *name);

/* Whether it is a float32 constant of one element. Takes NULL too. */
bool read_scalar(struct value *value, double *number);
