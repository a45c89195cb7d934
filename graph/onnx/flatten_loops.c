/* A Loop becomes a head, the nodes of its body, and a tail. Their tensors match place by place:
 *
 *                  0            1           then             then
 *   head, in       trip count   condition   first states
 *   head, out      counter      condition   states
 *   tail, in       counter      condition   next states      values to collect
 *   tail, out                               last states      those of all trips
 *
 * The counter is the guard of the body's nodes. The way back from the tail to the head is implied,
 * so the nodes have no cycle. A Scan is a Loop that picks its inputs by the counter. */
#include "graph/onnx/flatten.h"
#include "graph/onnx/flow.h"
#include "graph/onnx/obstacles.h"

struct loop_reader {
    const struct place *outer;
    struct place inner;
    struct scope scope;
    const Onnx__Node *message;
    const Onnx__Graph *body;
    const struct onnx_node *given; /* has the message's inputs and attributes */
    size_t states, scanned;
    size_t own_inputs, own_outputs; /* those of the body that come before its states */
};

static bool is_scan(const struct loop_reader *reader) {
    return reader->given->op == onnx_scan;
}

static bool count_tensors(struct loop_reader *reader, td_error *error) {
    const Onnx__Node *message = reader->message;
    const Onnx__Graph *body = reader->body;
    reader->own_inputs = is_scan(reader) ? 0 : LOOP_STATES;
    reader->own_outputs = !is_scan(reader);
    size_t inputs = message->n_input > reader->own_inputs ? message->n_input : reader->own_inputs;
    if (is_scan(reader)) {
        int64_t scanned = onnx_attribute_find(reader->given, "num_scan_inputs")->integer;
        if (scanned < 1 || (size_t)scanned > inputs)
            return td_fail(error, TD_INVALID_ARGUMENT, "num_scan_inputs: expected 1 to %zu",
                           inputs);
        reader->scanned = (size_t)scanned;
    }
    reader->states = inputs - reader->own_inputs - reader->scanned;
    for (size_t i = reader->own_inputs; i < inputs; i++) {
        if (!reader->given->inputs[i])
            return td_fail(error, TD_INVALID_ARGUMENT, "it lacks input %zu", i);
    }
    size_t outputs =
        reader->own_outputs + (size_t)larger((int64_t)message->n_output, (int64_t)reader->states);
    return (body->n_input == inputs && body->n_output >= outputs) ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "expected a body with %zu inputs and %zu outputs, got %zu and %zu", inputs,
                   outputs, body->n_input, body->n_output);
}

static bool find_in_body(const struct loop_reader *reader, const Onnx__ValueInfo *port,
                         struct symbol **symbol) {
    struct loader *loader = reader->outer->loader;
    return scope_find(loader, &reader->scope, port->name, symbol) &&
           (*symbol || td_fail(loader->error, TD_INVALID_ARGUMENT,
                               "an input or output of its body has no name"));
}

static const Onnx__Shape *declared_shape(const Onnx__ValueInfo *port) {
    return port->type && port->type->tensor_type ? port->type->tensor_type->shape : NULL;
}

/* What a loop of no trips collects. An axis of unknown length has none, as in ONNX Runtime. */
static td_tensor empty_stack(const Onnx__ValueInfo *port) {
    const Onnx__Shape *shape = declared_shape(port);
    td_tensor stack = {TD_BOOL8, 1};
    for (size_t i = 0; shape && i < shape->n_dim && stack.rank < TD_MAX_RANK; i++)
        stack.shape[stack.rank++] = larger(shape->dim[i]->dim_value, 0);
    if (!td_tensor_check(&stack, &(td_error){TD_OK}))
        stack.rank = 1;
    stack.dtype = 0;
    return stack;
}

/* Adds a node for input or output number `index` of those that a Scan scans. */
static struct onnx_node *add_scan_node(const struct loop_reader *reader, const struct place *place,
                                       const struct onnx_operator *op, size_t index) {
    static const char *const own_names[] = {"axis", "reverse"};
    static const char *const names[2][2] = {{"scan_input_axes", "scan_input_directions"},
                                            {"scan_output_axes", "scan_output_directions"}};
    struct onnx_node *node = flatten_add_node(place, op, reader->given->label, 0, 0);
    if (!node || !(node->attributes = loader_keep(place->loader, 2, sizeof(onnx_attribute))))
        return NULL;
    for (size_t i = 0; i < 2; i++) {
        const onnx_attribute *list =
            onnx_attribute_find(reader->given, names[op == onnx_scan_output][i]);
        int64_t value = list && index < list->count ? ((const int64_t *)list->items)[index] : 0;
        node->attributes[node->attribute_count++] = (onnx_attribute){own_names[i], ONNX_INT, value};
    }
    return node;
}

static bool add_scanned_inputs(const struct loop_reader *reader, struct onnx_node *head) {
    for (size_t i = 0; i < reader->scanned; i++) {
        struct onnx_node *length = add_scan_node(reader, reader->outer, onnx_scan_length, i);
        struct onnx_node *pick =
            length ? add_scan_node(reader, &reader->inner, onnx_scan_input, i) : NULL;
        if (!pick || !(length->outputs[0] = loader_symbol(reader->outer->loader)) ||
            !find_in_body(reader, reader->body->input[reader->states + i], pick->outputs))
            return false;
        length->inputs[0] = pick->inputs[0] = reader->given->inputs[reader->states + i];
        length->inputs[1] = head->inputs[LOOP_COUNT];
        pick->inputs[1] = head->outputs[LOOP_COUNT];
        head->inputs[LOOP_COUNT] = length->outputs[0];
    }
    return true;
}

static bool add_head(struct loop_reader *reader) {
    size_t count = LOOP_STATES + reader->states, first = LOOP_STATES - reader->own_inputs;
    struct onnx_node *head =
        flatten_add_node(reader->outer, onnx_loop_head, reader->given->label, count, count);
    if (!head)
        return false;
    for (size_t i = first; i < count; i++) {
        head->inputs[i] =
            i - first < reader->given->input_count ? reader->given->inputs[i - first] : NULL;
        if (!find_in_body(reader, reader->body->input[i - first], &head->outputs[i]))
            return false;
    }
    if (is_scan(reader) && !(head->outputs[LOOP_COUNT] = loader_symbol(reader->outer->loader)))
        return false;
    for (size_t i = 0; i < reader->own_inputs; i++) {
        const Onnx__Shape *shape = declared_shape(reader->body->input[i]);
        head->outputs[i]->tensor = (td_tensor){.rank = shape && shape->n_dim == 1, {1}};
    }
    reader->inner.guard = head->outputs[LOOP_COUNT];
    return add_scanned_inputs(reader, head);
}

/* Says where the values of output number `index` are collected. */
static bool add_stack(const struct loop_reader *reader, size_t index, struct symbol **stack) {
    if (is_scan(reader)) {
        struct onnx_node *arrange =
            add_scan_node(reader, reader->outer, onnx_scan_output, index - reader->states);
        if (!arrange)
            return false;
        arrange->outputs[0] = *stack;
        if (!(*stack = arrange->inputs[0] = loader_symbol(reader->outer->loader)))
            return false;
    }
    (*stack)->tensor = empty_stack(reader->body->output[reader->own_outputs + index]);
    return true;
}

static bool add_tail(const struct loop_reader *reader) {
    const Onnx__Node *message = reader->message;
    size_t first = LOOP_STATES - reader->own_outputs, count = first + reader->body->n_output;
    struct onnx_node *tail =
        flatten_add_node(reader->outer, onnx_loop_tail, reader->given->label, count, count);
    if (!tail)
        return false;
    tail->inputs[LOOP_COUNT] = reader->inner.guard;
    for (size_t i = 0; i < message->n_output; i++) {
        struct symbol **output = &tail->outputs[LOOP_STATES + i];
        if (!scope_find(reader->outer->loader, reader->outer->scope, message->output[i], output) ||
            (*output && i >= reader->states && !add_stack(reader, i, output)))
            return false;
    }
    for (size_t i = first; i < count; i++) {
        bool matters = i < LOOP_STATES + reader->states || tail->outputs[i];
        if (matters && !find_in_body(reader, reader->body->output[i - first], &tail->inputs[i]))
            return false;
    }
    return true;
}

bool flatten_loop(const struct place *place, const Onnx__Node *message,
                  const struct onnx_operator *op) {
    struct loader *loader = place->loader;
    struct loop_reader reader = {place, *place, .message = message,
                                 .given = flatten_read_node(place, message, op, 0)};
    const struct scope *outer = NULL;
    if (!reader.given || !(reader.body = flatten_find_graph(place, message, "body", &outer)))
        return false;
    if (is_scan(&reader) && reader.given->opset < 9) {
        td_error_set(loader->error, TD_UNSUPPORTED, "it is supported from opset 9 on");
        return note_obstacle(loader, op->name, reader.given->label);
    }
    reader.inner.scope = &reader.scope;
    reader.inner.depth++;
    if (!count_tensors(&reader, loader->error)) {
        onnx_blame_node(reader.given, loader->error);
        return false;
    }
    return scope_of_body(loader, &reader.scope, outer, reader.body) && add_head(&reader) &&
           flatten_nodes(&reader.inner, reader.body->node, reader.body->n_node) &&
           add_tail(&reader);
}
