#include "graph/onnx/rewrite.h"

#include "graph/onnx/flow.h"
#include "graph/onnx/operators/table.h"
#include "graph/onnx/stages.h"

#include <assert.h>

static bool has_failed(const struct rewriter *rewriter) {
    return rewriter->loader->error->code != TD_OK || rewriter->loader->obstacles;
}

static void append(struct rewriter *rewriter, struct onnx_node *node) {
    *(rewriter->last ? &rewriter->last->next : &rewriter->first) = node;
    rewriter->last = node;
    rewriter->count++;
}

void rewrite_behind(struct rewriter *rewriter) {
    if (rewriter->shown && !rewriter->has_kept_shown)
        append(rewriter, rewriter->shown);
    rewriter->has_kept_shown = true;
}

static void follow_aliases(struct symbol **symbols, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (symbols[i] && symbols[i]->alias)
            symbols[i] = symbols[i]->alias;
    }
}

struct onnx_node *rewrite_next(struct rewriter *rewriter) {
    struct model *model = rewriter->loader->model;
    rewrite_behind(rewriter);
    if (has_failed(rewriter) || loader_stopped(rewriter->loader))
        return NULL;
    if (rewriter->position == model->node_count) {
        follow_aliases(model->outputs, model->description.output_count);
        return NULL;
    }
    struct onnx_node *node = rewriter->shown = model->nodes[rewriter->position++];
    rewriter->has_kept_shown = false;
    follow_aliases(node->inputs, node->input_count);
    return node;
}

bool rewrite_finish(struct rewriter *rewriter) {
    struct loader *loader = rewriter->loader;
    struct model *model = loader->model;
    if (has_failed(rewriter))
        return false;
    if (rewriter->count > model->node_count &&
        !(model->nodes = loader_keep(loader, rewriter->count, sizeof(struct onnx_node *))))
        return false;
    model->node_count = 0;
    for (struct onnx_node *node = rewriter->first; model->node_count < rewriter->count;
         node = node->next)
        model->nodes[model->node_count++] = node;
    for (struct symbol *symbol = model->symbols; symbol; symbol = symbol->next)
        symbol->alias = NULL;
    return onnx_prune(loader);
}

static struct onnx_node *new_node(struct loader *loader, const struct onnx_operator *op,
                                  symbol_list inputs, attribute_list attributes) {
    struct onnx_node *node = onnx_node_new(loader, op, inputs.count, 0);
    if (!node ||
        !(node->attributes = loader_keep(loader, attributes.count, sizeof(onnx_attribute))))
        return NULL;
    memcpy(node->inputs, inputs.items, inputs.count * sizeof(struct symbol *));
    for (; node->attribute_count < attributes.count; node->attribute_count++)
        node->attributes[node->attribute_count] = attributes.items[node->attribute_count];
    for (size_t i = 0; i < node->output_count; i++) {
        if (!(node->outputs[i] = loader_symbol(loader)))
            return NULL;
        node->outputs[i]->producer = node;
    }
    return node;
}

struct symbol *rewrite_add(struct rewriter *rewriter, const struct onnx_operator *op,
                           symbol_list inputs, attribute_list attributes) {
    struct loader *loader = rewriter->loader;
    struct onnx_node *node = has_failed(rewriter) ? NULL : new_node(loader, op, inputs, attributes);
    if (!node)
        return NULL;
    node->label = rewriter->shown->label;
    /* What comes in front of a loop's tail is part of its body. */
    bool is_in_body = rewriter->shown->op == onnx_loop_tail && !rewriter->has_kept_shown;
    node->guard = is_in_body ? rewriter->shown->inputs[LOOP_COUNT] : rewriter->shown->guard;
    node->opset = LAST_OPSET;
    append(rewriter, node);
    if (onnx_check_node(loader, node))
        return node->outputs[0];
    td_error_prefix(loader->error, "as %s: ", op->name);
    onnx_blame_node(rewriter->shown, loader->error);
    return NULL;
}

struct symbol *rewrite_call(struct rewriter *rewriter, const char *name, symbol_list inputs,
                            attribute_list attributes) {
    const struct onnx_operator *op = onnx_operator_find(name);
    assert(op);
    return rewrite_add(rewriter, op, inputs, attributes);
}

/* The guard under which a symbol gets its value. A loop's head gives those of the body. */
static struct symbol *guard_of(const struct symbol *symbol) {
    const struct onnx_node *node = symbol->producer;
    return !node ? NULL : node->op == onnx_loop_head ? node->outputs[LOOP_COUNT] : node->guard;
}

/* The Cast belongs to the branch that x comes from, since its reader may be an If's merge. */
struct symbol *rewrite_cast(struct rewriter *rewriter, struct symbol *x, td_dtype dtype) {
    if (!x || x->tensor.dtype == dtype)
        return x;
    struct symbol *cast =
        rewrite_call(rewriter, "Cast", SYMBOLS(x), WITH_ATTRIBUTES({"to", ONNX_DTYPE, dtype}));
    if (cast)
        cast->producer->guard = guard_of(x);
    return cast;
}

struct symbol *rewrite_constant(struct rewriter *rewriter, const float *numbers, size_t count) {
    struct loader *loader = rewriter->loader;
    struct symbol *symbol = has_failed(rewriter) ? NULL : loader_symbol(loader);
    if (!symbol)
        return NULL;
    if (!(symbol->constant = constant_new(loader->scratch.allocator, count * sizeof *numbers))) {
        loader_lacks_memory(loader);
        return NULL;
    }
    symbol->tensor = (td_tensor){TD_FLOAT32, 1, {(int64_t)count}};
    memcpy(symbol->constant->data, numbers, count * sizeof *numbers);
    return symbol;
}

bool symbol_number(const struct symbol *symbol, float *number) {
    if (!symbol || !symbol->constant || td_tensor_count(&symbol->tensor) != 1)
        return false;
    const void *data = symbol->constant->data;
    switch (symbol->tensor.dtype) {
    case TD_FLOAT32:
        return memcpy(number, data, sizeof *number);
    case TD_INT8:
        *number = *(const int8_t *)data;
        return true;
    case TD_UINT8:
        *number = *(const uint8_t *)data;
        return true;
    default:
        return false;
    }
}
