/* Rewriting a model's checked nodes at the load, before any constant is folded.
 *
 *     struct rewriter rewriter = {loader};
 *     for (struct onnx_node *node; (node = rewrite_next(&rewriter));)
 *         ...
 *     return rewrite_finish(&rewriter);
 *
 * New nodes go in front of the one that is shown, and take its label and its guard. To replace one
 * of its outputs, set that symbol's `alias`. Errors are the loader's, and are sticky. */
#pragma once

#include "graph/onnx/loader.h"

struct rewriter {
    struct loader *loader;
    struct onnx_node *shown;
    bool has_kept_shown;
    size_t position;                /* in the model's nodes */
    struct onnx_node *first, *last; /* the new list */
    size_t count;
};

/* NULL after the last node, or an error. */
struct onnx_node *rewrite_next(struct rewriter *rewriter);

/* Makes the new list the model's, without the nodes that have lost their use. */
bool rewrite_finish(struct rewriter *rewriter);

/* From here on, new nodes go behind the one that is shown. */
void rewrite_behind(struct rewriter *rewriter);

typedef struct {
    struct symbol *const *items;
    size_t count;
} symbol_list;

typedef struct {
    const onnx_attribute *items;
    size_t count;
} attribute_list;

/* clang-format off */
#define SYMBOLS(...) ((symbol_list){(struct symbol *const[]){__VA_ARGS__}, sizeof((struct symbol *[]){__VA_ARGS__}) / sizeof(struct symbol *)})
#define WITH_ATTRIBUTES(...) ((attribute_list){(const onnx_attribute[]){__VA_ARGS__}, sizeof((onnx_attribute[]){__VA_ARGS__}) / sizeof(onnx_attribute)})
#define NO_ATTRIBUTES ((attribute_list){0})
/* clang-format on */

static inline attribute_list attributes_of(const struct onnx_node *node) {
    return (attribute_list){node->attributes, node->attribute_count};
}

/* Adds a node and checks it. Returns its first output. An absent input is NULL. */
struct symbol *rewrite_add(struct rewriter *rewriter, const struct onnx_operator *op,
                           symbol_list inputs, attribute_list attributes);

/* The same for the operator of this name, which must exist. */
struct symbol *rewrite_call(struct rewriter *rewriter, const char *name, symbol_list inputs,
                            attribute_list attributes);

/* Returns `x` itself if it has that dtype, or is NULL. */
struct symbol *rewrite_cast(struct rewriter *rewriter, struct symbol *x, td_dtype dtype);

/* A float32 vector. */
struct symbol *rewrite_constant(struct rewriter *rewriter, const float *numbers, size_t count);

/* The node that gives a symbol, if it has this operator. Takes NULL too. */
static inline struct onnx_node *symbol_producer(const struct symbol *symbol,
                                                const struct onnx_operator *op) {
    return symbol && symbol->producer && symbol->producer->op == op ? symbol->producer : NULL;
}

/* The element of a float32, int8 or uint8 constant that has only one. Takes NULL too. */
bool symbol_number(const struct symbol *symbol, float *number);
