#include "graph/onnx/functions.h"

#include "graph/onnx/obstacles.h"
#include "graph/onnx/operators/table.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = 80 };

struct local_function {
    const Onnx__Function *message;
    enum { UNVISITED, VISITING, VISITED } state;
};

/* The names of missing operators, each after ", ". It leaves room for the rest of the message. */
struct missing {
    char list[sizeof((td_error){0}).message - sizeof "unsupported operators: , and more"];
    size_t length;
    bool has_more;
};

bool onnx_is_default_domain(const char *domain) {
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

/* A function is known by its domain, name and overload. Zero bytes keep the three apart. */
static bool function_key(struct loader *loader, const char *domain, const char *name,
                         const char *overload, td_text *key) {
    size_t length = strlen(domain) + strlen(name) + strlen(overload) + 3;
    char *bytes = loader_spend(loader, 1, length) ? loader_scratch(loader, length, 1) : NULL;
    if (!bytes)
        return false;
    stpcpy(stpcpy(stpcpy(bytes, domain) + 1, name) + 1, overload);
    *key = (td_text){bytes, length};
    return true;
}

bool onnx_index_functions(struct loader *loader) {
    size_t count = loader->file->n_functions;
    struct local_function *functions = loader_scratch(loader, count, sizeof *functions);
    if (!functions || !loader_table(loader, &loader->functions, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        const Onnx__Function *message = functions[i].message = loader->file->functions[i];
        td_text key;
        if (!function_key(loader, message->domain, message->name, message->overload, &key))
            return false;
        name_table_add(&loader->functions, key, &functions[i]);
    }
    const name_entry *repeat = name_table_sort(&loader->functions);
    return !repeat ||
           td_fail(loader->error, TD_INVALID_ARGUMENT, "the function %s is defined twice",
                   quote_name(((struct local_function *)repeat->item)->message->name).string);
}

static const struct onnx_operator *find_operator(const Onnx__Node *node) {
    char name[LONGEST_NAME];
    if (strchr(node->op_type, '.'))
        return NULL;
    if (onnx_is_default_domain(node->domain))
        return onnx_operator_find(node->op_type);
    int length = snprintf(name, sizeof name, "%.*s.%.*s", LONGEST_NAME, node->domain, LONGEST_NAME,
                          node->op_type);
    return length < LONGEST_NAME ? onnx_operator_find(name) : NULL;
}

/* A local function hides an operator of the same name. It fails only for lack of memory. */
static bool find(struct loader *loader, const Onnx__Node *node, struct local_function **function,
                 const struct onnx_operator **op) {
    const name_entry *entry = NULL;
    if (loader->functions.count) {
        td_text key;
        if (!function_key(loader, node->domain, node->op_type, node->overload, &key))
            return false;
        entry = name_table_find(&loader->functions, key);
    }
    *function = entry ? entry->item : NULL;
    *op = entry ? NULL : find_operator(node);
    return true;
}

bool onnx_find_callee(struct loader *loader, const Onnx__Node *node, onnx_callee *callee) {
    struct local_function *function;
    if (!find(loader, node, &function, &callee->op))
        return false;
    callee->function = function ? function->message : NULL;
    return true;
}

static void note_missing(struct missing *missing, const Onnx__Node *node) {
    char domain[LONGEST_NAME] = "", name[LONGEST_NAME], entry[2 * LONGEST_NAME + 4];
    if (!onnx_is_default_domain(node->domain))
        td_escape(td_text_of(node->domain), domain, sizeof domain);
    td_escape(td_text_of(node->op_type), name, sizeof name);
    size_t length =
        (size_t)snprintf(entry, sizeof entry, ", %s%s%s", domain, *domain ? "." : "", name);
    for (const char *at = missing->list; (at = strstr(at, entry)); at += length) {
        if (at[length] == ',' || at[length] == '\0')
            return;
    }
    if (missing->length + length >= sizeof missing->list) {
        missing->has_more = true;
        return;
    }
    memcpy(missing->list + missing->length, entry, length + 1);
    missing->length += length;
}

static bool visit_nodes(struct loader *loader, Onnx__Node *const *nodes, size_t count, int depth,
                        struct missing *missing);

static bool visit_function(struct loader *loader, struct local_function *function, int depth,
                           struct missing *missing) {
    const Onnx__Function *message = function->message;
    if (function->state == VISITED)
        return true;
    if (function->state == VISITING)
        return td_fail(loader->error, TD_INVALID_ARGUMENT, "the function %s calls itself",
                       quote_name(message->name).string);
    function->state = VISITING;
    if (!visit_nodes(loader, message->node, message->n_node, depth, missing))
        return false;
    function->state = VISITED;
    return true;
}

static bool visit_nodes(struct loader *loader, Onnx__Node *const *nodes, size_t count, int depth,
                        struct missing *missing) {
    if (depth > MAX_NESTING)
        return loader_too_deep(loader);
    for (size_t n = 0; n < count; n++) {
        struct local_function *function;
        const struct onnx_operator *op;
        if (!find(loader, nodes[n], &function, &op) ||
            (function && !visit_function(loader, function, depth + 1, missing)))
            return false;
        if (!*nodes[n]->op_type)
            return td_fail(loader->error, TD_INVALID_ARGUMENT, "a node names no operator");
        if (!function && !op)
            note_missing(missing, nodes[n]);
        for (size_t i = 0; i < nodes[n]->n_attribute; i++) {
            const Onnx__Graph *graph = nodes[n]->attribute[i]->g;
            if (graph && !visit_nodes(loader, graph->node, graph->n_node, depth + 1, missing))
                return false;
        }
    }
    return true;
}

bool onnx_check_callees(struct loader *loader) {
    const Onnx__Graph *graph = loader->file->graph;
    struct missing missing = {""};
    if (!visit_nodes(loader, graph->node, graph->n_node, 0, &missing))
        return false;
    if (missing.length)
        td_error_set(loader->error, TD_UNSUPPORTED, "unsupported operators:%s%s", missing.list + 1,
                     missing.has_more ? ", and more" : "");
    return !missing.length || note_obstacle(loader, NULL, NULL);
}
