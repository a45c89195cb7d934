/* A computation as nodes and values, in an order in which they can run. Every value has a known
 * dtype and shape. A graph knows no request, no MessagePack and no address but those of constants.
 *
 * Errors are sticky. After the first one, every function that adds something returns NULL at once,
 * so a caller may add many nodes and look at graph_failed when it is done. Lack of memory is
 * `overloaded`. One thread at a time uses a graph. */
#pragma once

#include "graph/constant.h"
#include "kernels/op_plan.h"
#include "kernels/table.h"

/* What a thread needs to run a plan: the kernels' scratch, and buffers between fused steps. */
enum { PLAN_SCRATCH_BYTES = 3 << 20 };

/* Where a value has the samples of a batch; see graph/samples.h. All is 0 if it has none. */
typedef struct {
    int64_t run, stride; /* the sample changes every so many indices of its axis, and elements */
    /* Here or before, the samples have not been outermost; they have been innermost. */
    bool has_moved, was_last;
} sample_place;

/* It is an input, a constant or a node's result. */
struct value {
    td_tensor tensor;          /* with data if it is a constant, which is row-major */
    struct constant *constant; /* held by the graph */
    struct node *node;         /* whose result it is */
    int64_t *strides;          /* of an input; NULL for any other value */
    size_t input_index;        /* of an input */

    bool was_read;       /* a constant whose elements a pass has looked at */
    bool has_symbol;     /* it is one of the tensors that a model names */
    bool outlasts_plans; /* a template's constant, which plans use without a reference */
    sample_place samples;
    size_t uses;                        /* by nodes and outputs, kept up to date for the passes */
    struct value *replacement;          /* a pass's; see graph/passes/pass.h */
    struct node *last_reader;           /* with node.earlier_reader, a list that a pass makes */
    struct node *first_concat;          /* the first that starts with it, as a pass has seen */
    struct buffer_placement *placement; /* the planner's */
    struct value *next_held;            /* the next input, or the next constant */
};

/* What the caller says about the nodes that it adds next. */
typedef struct {
    size_t step;        /* comes back with each phase, to say which step of a `run` failed */
    const char *label;  /* names the node in a profile; may be NULL, and must outlast the plan */
    const char *type;   /* a model's operator, which an error names with the label; may be NULL */
    bool relaxed_order; /* in a model: fusion may change the order of a sum; see op_plan.h too */
    bool batch_invariant;
    int threads; /* that their work is cut for; see op_plan.h */
} node_origin;

/* Puts the operator and the label in front of the message, if the node came from a model. */
static inline void origin_blame(node_origin origin, td_error *error) {
    if (origin.type)
        td_error_prefix(error, "%s \"%s\": ", origin.type, origin.label);
}

struct node {
    const operator_row *op;
    td_dtype dtype;        /* the call's, which chooses the operator's build */
    attribute *attributes; /* one for each argument of the schema; those of tensors are unused */
    struct value **inputs; /* as op_plan.inputs, with NULL for one that is absent */
    size_t input_count;
    struct value **results;
    size_t result_count;
    node_origin origin;
    bool is_view, is_reshape; /* a reshape is a view of all elements, in their order */
    int concat_axis;          /* -1 unless it is a concat */
    struct node *previous, *next, *earlier_reader;
};

typedef struct {
    const atomic_bool *stopped; /* may be NULL; once it is set, the graph soon fails as cancelled */
    double
        longest_ns; /* for all folding and packing, after which it fails so too; 0 for no limit */
} planning_limits;

struct graph {
    struct arena arena;
    isa isa;
    node_origin origin;
    planning_limits limits;
    td_error error;

    struct node *first, *last;
    struct node *insert_before; /* where new nodes go; NULL for the end */
    size_t node_count;
    struct value *inputs, *constants; /* the newest first */
    size_t input_count;
    struct value **outputs;
    size_t output_count;

    size_t fold_bytes;           /* see graph/fold.h */
    bool defers_fills;           /* there too */
    double folded_ns;            /* an estimate of all folding and packing so far */
    bool is_optimizing;          /* the passes have begun */
    bool goes_by_sizes;          /* one of them has made a choice for speed, by a tensor's size */
    const struct import *import; /* the last model's, if a template can be made of it */
    void *scratch;               /* taken on first use */
};

/* A named argument of a node: a value, a list of values, or else an attribute. With none of the
 * three, it counts as not given. */
typedef struct {
    td_text name;
    attribute attribute;
    struct value *value;
    struct value *const *values;
    size_t value_count;
} node_arg;

/* For graph_add(graph, op, ARGS(WITH_VALUE("x", x), WITH_LIST("axes", 0, 2))). */
/* clang-format off */
#define ARGS(...) (const node_arg[]){__VA_ARGS__}, sizeof((node_arg[]){__VA_ARGS__}) / sizeof(node_arg)
#define WITH_VALUE(name, given) ((node_arg){td_text_of(name), .value = (given)})
#define WITH_VALUES(name, items, count) ((node_arg){td_text_of(name), .values = (items), .value_count = (count)})
#define WITH_INTEGER(name, given) ((node_arg){td_text_of(name), attribute_of_signed(given)})
#define WITH_NUMBER(name, given) ((node_arg){td_text_of(name), attribute_of_double(given)})
#define WITH_BOOL(name, given) ((node_arg){td_text_of(name), {ATTRIBUTE_BOOL, .flag = (given)}})
#define WITH_TEXT(name, given) ((node_arg){td_text_of(name), {ATTRIBUTE_TEXT, .text = td_text_of(given)}})
#define WITH_NUMBERS(name, items, count) ((node_arg){td_text_of(name), {ATTRIBUTE_LIST, .list = {(count), (items)}}})
#define WITH_LIST(name, ...) WITH_NUMBERS(name, ((const double[]){__VA_ARGS__}), sizeof((double[]){__VA_ARGS__}) / sizeof(double))
/* clang-format on */

/* As WITH_NUMBERS, for integers such as a shape. The list lives in the graph. */
node_arg with_integers(struct graph *graph, const char *name, const int64_t *items, size_t count);

void graph_init(struct graph *graph, struct allocator *allocator, isa set);
void graph_destroy(struct graph *graph);

/* No value that has been added so far may be used afterwards. */
void graph_release_constants(struct graph *graph);

static inline bool graph_failed(const struct graph *graph) {
    return graph->error.code != TD_OK;
}

/* Whether the graph has failed, or now does because it has been stopped. */
static inline bool graph_must_stop(struct graph *graph) {
    const atomic_bool *stopped = graph->limits.stopped;
    if (stopped && !graph_failed(graph) && atomic_load_explicit(stopped, memory_order_relaxed))
        td_error_set(&graph->error, TD_CANCELLED, "planning was cancelled");
    return graph_failed(graph);
}

/* Counts work that is about to be done against graph->limits. */
bool graph_has_time(struct graph *graph, double ns);

/* Sets the error unless there is one, and returns NULL. */
void *graph_fail(struct graph *graph, td_code code, const char *format, ...) TD_PRINTF(3);

void *graph_out_of_memory(struct graph *graph);

/* As arena_take, for memory that lives as long as the graph. Lack of it is the graph's error. */
void *graph_take(struct graph *graph, size_t count, size_t size);

/* A copy whose text or list lives in the graph. */
attribute graph_copy_attribute(struct graph *graph, attribute original);

/* A tensor that each execution gives. They are numbered from 0 in the order of these calls. The
 * tensor has passed td_tensor_check; `strides` may be NULL for row-major. */
struct value *graph_input(struct graph *graph, const td_tensor *tensor, const int64_t *strides);

/* A constant with the dtype and shape of `tensor`. The graph takes a reference of its own. */
struct value *graph_constant(struct graph *graph, const td_tensor *tensor,
                             struct constant *constant);

/* A new constant with a copy of the tensor's data. If that is NULL, the caller fills it in. */
struct value *graph_literal(struct graph *graph, const td_tensor *tensor);

/* Checks the arguments against the operator's schema, and adds a node with the shapes of its
 * results. It copies what it needs of `args`. A number may stand for a tensor that broadcasts. An
 * error names the argument, but not the node. */
struct node *graph_add(struct graph *graph, const operator_row *op, const node_arg *args,
                       size_t count);

/* The elements of a constant, for a pass that decides by them; NULL for any other value, or for
 * NULL. A template holds only while such a constant stays the same. */
static inline const void *read_constant(struct value *value) {
    if (!value || !value->constant)
        return NULL;
    value->was_read = true;
    return value->tensor.data;
}

bool node_is_used(const struct node *node);

/* Removes a node whose results nothing uses, and then those that only it used. */
void graph_remove(struct graph *graph, struct node *node);

/* PLAN_SCRATCH_BYTES for computing constants. Lack of memory is the graph's error. */
void *graph_scratch(struct graph *graph);

/* Says which values an execution gives, in order. Any value may be one, and more than once. */
bool graph_set_outputs(struct graph *graph, struct value *const *values, size_t count);
