/* The inside of a model's template: the kinds of its tensors and nodes, and what lowering each kind
 * of node has added to the graph. */
#pragma once

#include "graph/onnx/import.h"
#include "graph/template.h"

/* Variables of one dtype and shape, or equal constants. */
struct tensor_kind {
    td_tensor tensor;
    struct constant *constant; /* held by the template; NULL for variables */
    bool is_fixed;             /* a constant of the model's, or one that a pass has read */
    struct constant_use *uses;
    struct tensor_kind *next;

    /* During a replay: whether it has been computed, and its new value if that differs. */
    bool is_known;
    const struct value *changed;
};

/* A constant of the template's graph. */
struct constant_use {
    struct value *value;
    struct constant *original;
    struct constant_use *next;
};

/* A trace lists all that a lowering has added, as words. A length is given by its place in the
 * table, and is marked by `is_length`. Any other word must come again as it is. */
typedef struct {
    int64_t word;
    bool is_length;
} trace_word;

struct node_kind {
    const struct onnx_node *node;
    struct tensor_kind **tensors; /* the inputs and then the outputs; NULL for an absent one */
    trace_word *trace;
    size_t trace_length;
    /* The lengths in the trace, a bit for each. They stay as they are if the inputs do. */
    uint64_t lengths[(MAX_LENGTHS + 63) / 64];
    struct node_kind *next;
};

struct model_template {
    struct graph_template optimized;
    const struct model *model;
    node_origin origin;
    struct tensor_kind *tensors;
    struct node_kind *nodes; /* in an order in which they can run */
    size_t node_count;
    /* For each of the model's inputs: its kind, and its place among the graph's. */
    struct tensor_kind **inputs;
    size_t *input_places;
    td_tensor *shapes; /* of the graph's inputs */
    bool goes_by_sizes;
};

/* Sorts the import's symbols and nodes into kinds, which have no traces yet. `kinds` has a place
 * for each symbol. False without memory, or if a table is too crowded. */
bool sort_into_kinds(struct model_template *template, const struct import *import,
                     struct tensor_kind **kinds);

/* One lowering of each kind of node, in a graph that never runs. */
struct replay {
    struct model_template *template;
    struct graph graph;
    int64_t lengths[MAX_LENGTHS]; /* the new ones; -1 until they are known */

    trace_word *recorded; /* room for MAX_TRACE words while the traces are made; later NULL */
    struct node_kind *kind;
    size_t position; /* in the trace */
    bool differs;    /* from the template, which does not hold then */
};

enum { MAX_TRACE = 8192 };

/* Notes that one of the original lengths has become `length`. */
void replay_bind(struct replay *replay, int place, int64_t length);

/* Gives a kind of tensor its new value, on which all who give it must agree. NULL means no change.
 */
void replay_settle(struct replay *replay, struct tensor_kind *kind, const struct value *value);

/* Lowers the node for its inputs' new values, records its trace or compares it, and gives the
 * outputs their new values. */
void replay_node(struct replay *replay, struct node_kind *kind);
