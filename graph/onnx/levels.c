#include "graph/onnx/levels.h"

#include "graph/onnx/flow.h"
#include "graph/onnx/operators/table.h"

static size_t later(size_t a, size_t b) {
    return a > b ? a : b;
}

static struct leveled_symbol *about(const struct levels *levels, const struct symbol *symbol) {
    return &levels->symbols[symbol->index];
}

static bool is_counter(const struct levels *levels, const struct symbol *guard) {
    return guard && about(levels, guard)->producer->node->op == onnx_loop_head;
}

static struct region *region_of(struct levels *levels, const struct symbol *symbol) {
    struct region *region = symbol ? about(levels, symbol)->region : NULL;
    return region ? region : &levels->root;
}

/* The first level of a region that can read the symbol. One from outside is there from the start,
 * as the loop waits for it. */
static size_t read_level(struct levels *levels, struct region *region, const struct symbol *symbol,
                         bool as_setting) {
    if (!symbol || symbol->constant)
        return 0;
    const struct leveled_symbol *read = about(levels, symbol);
    const struct region *home = region_of(levels, symbol);
    if (home == region)
        return as_setting ? read->known : read->ready;
    while (region->outer && region->outer != home)
        region = region->outer;
    region->level = later(region->level, read->ready);
    return 0;
}

static struct leveled_node *append(struct levels *levels, struct onnx_node *node) {
    struct leveled_node *added = &levels->nodes[levels->node_count++];
    *added = (struct leveled_node){node, region_of(levels, node->guard)};
    return added;
}

static void define_outputs(struct levels *levels, const struct onnx_node *node,
                           struct leveled_symbol defined, bool from_elements) {
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i]) {
            *about(levels, node->outputs[i]) = defined;
            node->outputs[i]->from_elements = from_elements;
        }
    }
}

/* A body runs only when its loop says so, so its nodes no longer need the counter as a guard. */
static struct leveled_node *add_node(struct levels *levels, struct onnx_node *node,
                                     bool may_repeat) {
    struct leveled_node *added = append(levels, node);
    node->guard = is_counter(levels, node->guard) ? NULL : node->guard;
    added->level = read_level(levels, added->region, node->guard, true);
    bool from_elements = false;
    for (size_t i = 0; i < node->input_count; i++) {
        int role = input_role(node, i);
        const struct symbol *input = node->inputs[i];
        added->level =
            later(added->level, read_level(levels, added->region, input, role == SETTING));
        from_elements |= role == GENERATOR ||
                         (input && !input->constant && input->from_elements && role != SHAPE_ONLY);
    }
    bool is_shape = !from_elements && node->op->inputs[0] == SHAPE_ONLY &&
                    node->op->outputs[0] == INDICES && !node->op->finish;
    added->is_repeated = may_repeat && (node->op == onnx_if || !(from_elements || is_shape));
    size_t known = added->level + !(added->is_repeated || is_shape);
    define_outputs(levels, node,
                   (struct leveled_symbol){added, added->region, added->level, known, is_shape},
                   from_elements);
    return added;
}

/* Makes sure that the symbol will be in a variable, and puts the level of that into `level`. */
static bool read_variable(struct levels *levels, struct symbol *guard, struct symbol **symbol,
                          size_t *level) {
    const struct leveled_node *producer =
        *symbol && !(*symbol)->constant ? about(levels, *symbol)->producer : NULL;
    if (producer && producer->is_repeated) {
        struct onnx_node *copy = onnx_node_new(levels->loader, onnx_identity, 1, 1);
        if (!copy || !(copy->outputs[0] = loader_symbol(levels->loader)))
            return false;
        copy->label = producer->node->label;
        copy->guard = guard;
        copy->inputs[0] = *symbol;
        copy->outputs[0]->tensor.dtype = (*symbol)->tensor.dtype;
        *symbol = copy->outputs[0];
        add_node(levels, copy, false);
    }
    *level = later(*level, read_level(levels, region_of(levels, guard), *symbol, false));
    return true;
}

static bool add_head(struct levels *levels, struct onnx_node *head) {
    struct region *body = loader_scratch(levels->loader, 1, sizeof *body);
    if (!body)
        return false;
    *body = (struct region){region_of(levels, head->guard), ++levels->region_count, .head = head,
                            .guard = is_counter(levels, head->guard) ? NULL : head->guard};
    for (size_t i = 0; i < head->input_count; i++) {
        if (!read_variable(levels, head->guard, &head->inputs[i], &body->level))
            return false;
    }
    if (!read_variable(levels, head->guard, &body->guard, &body->level))
        return false;
    head->guard = body->guard;
    struct leveled_node *added = &levels->nodes[levels->node_count++];
    *added = (struct leveled_node){head, body->outer};
    define_outputs(levels, head, (struct leveled_symbol){added, body}, true);
    return true;
}

static bool check_state(const struct onnx_node *head, const struct onnx_node *tail, size_t i,
                        td_error *error) {
    if (i >= head->input_count || !head->inputs[i] ||
        head->inputs[i]->tensor.dtype == tail->inputs[i]->tensor.dtype)
        return true;
    td_error_set(error, TD_INVALID_ARGUMENT, "state %zu is %s, but its body gives %s",
                 i - LOOP_STATES, td_dtype_name(head->inputs[i]->tensor.dtype),
                 td_dtype_name(tail->inputs[i]->tensor.dtype));
    onnx_blame_node(head, error);
    return false;
}

static bool add_tail(struct levels *levels, struct onnx_node *tail) {
    struct symbol *counter = tail->inputs[LOOP_COUNT];
    struct region *body = region_of(levels, counter);
    for (size_t i = LOOP_CONDITION, level = 0; i < tail->input_count; i++) {
        if (!read_variable(levels, counter, &tail->inputs[i], &level) ||
            (i >= LOOP_STATES && !check_state(body->head, tail, i, levels->loader->error)))
            return false;
    }
    struct leveled_node *added = append(levels, tail);
    added->body = body;
    added->level = body->level;
    body->tail = tail;
    size_t ready = body->level + 1;
    define_outputs(levels, tail, (struct leveled_symbol){added, body->outer, ready, ready}, true);
    return true;
}

static bool is_loop_end(const struct onnx_node *node) {
    return node->op == onnx_loop_head || node->op == onnx_loop_tail;
}

static bool keep_nodes(const struct levels *levels) {
    struct model *model = levels->loader->model;
    model->nodes = loader_keep(levels->loader, levels->node_count, sizeof(struct onnx_node *));
    for (model->node_count = 0; model->nodes && model->node_count < levels->node_count;) {
        model->nodes[model->node_count] = levels->nodes[model->node_count].node;
        model->node_count++;
    }
    return model->nodes;
}

bool find_levels(struct levels *levels) {
    struct loader *loader = levels->loader;
    struct model *model = loader->model;
    size_t copies = model->description.output_count;
    for (size_t n = 0; n < model->node_count; n++)
        copies += is_loop_end(model->nodes[n]) ? model->nodes[n]->input_count + 1 : 0;
    levels->nodes = loader_scratch(loader, model->node_count + copies, sizeof *levels->nodes);
    levels->symbols = loader_scratch(loader, model->symbol_count + copies, sizeof *levels->symbols);
    if (!levels->nodes || !levels->symbols)
        return false;
    for (size_t n = 0; n < model->node_count; n++) {
        struct onnx_node *node = model->nodes[n];
        if (!is_loop_end(node))
            add_node(levels, node, true);
        else if (!(node->op == onnx_loop_head ? add_head : add_tail)(levels, node))
            return false;
    }
    for (size_t i = 0, level = 0; i < model->description.output_count; i++) {
        if (!read_variable(levels, NULL, &model->outputs[i], &level))
            return false;
    }
    return keep_nodes(levels);
}
