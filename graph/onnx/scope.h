/* What the names mean within a graph, or within one call of a function. */
#pragma once

#include "graph/onnx/loader.h"

struct scope {
    struct name_table symbols;
    const struct scope *outer; /* of a branch, which sees its names too */
    int64_t opset;             /* of the default domain; 0 if that is not imported */

    /* Within a function, whose attributes may refer to those of the node that calls it. */
    const Onnx__Function *function;
    const Onnx__Node *call;
    const struct scope *caller;
};

/* Opens the scope of the model's graph, or with an `outer` scope that of a branch. Every name in it
 * gets a symbol, and the initializers are read. */
bool scope_of_graph(struct loader *loader, struct scope *scope, const struct scope *outer,
                    const Onnx__Graph *graph);

/* The same for the body of a loop, whose inputs get symbols too. */
bool scope_of_body(struct loader *loader, struct scope *scope, const struct scope *outer,
                   const Onnx__Graph *graph);

bool scope_of_call(struct loader *loader, struct scope *scope, const struct scope *caller,
                   const Onnx__Node *call, const Onnx__Function *function);

/* Sets `symbol` to NULL for an optional tensor that is left out. Fails on an unknown name. */
bool scope_find(struct loader *loader, const struct scope *scope, const char *name,
                struct symbol **symbol);

/* Follows an attribute that refers to one of its function's. Afterwards `message` holds a value,
 * written in `scope`, or is NULL if the caller left it out. */
bool scope_resolve(struct loader *loader, const struct scope **scope,
                   const Onnx__Attribute **message);
