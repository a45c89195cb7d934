/* Lowers one node again, and holds what that adds against what it added for the template. */
#include "graph/onnx/kinds.h"

/* What a trace has for a value that is neither an input of the node nor a result that it added. */
enum { ABSENT = -1, OWN_CONSTANT = -2 };

void replay_bind(struct replay *replay, int place, int64_t length) {
    int64_t original = replay->template->optimized.original.items[place];
    int64_t *bound = &replay->lengths[place];
    replay->differs |=
        (*bound >= 0 && *bound != length) || (length != original && (length <= 1 || original <= 1));
    *bound = length;
}

static void put(struct replay *replay, trace_word given) {
    const struct node_kind *kind = replay->kind;
    size_t position = replay->position++;
    replay->differs |= position >= (replay->recorded ? MAX_TRACE : kind->trace_length);
    if (replay->differs)
        return;
    if (replay->recorded) {
        if (given.is_length)
            given.word = length_table_place(&replay->template->optimized.original, given.word);
        replay->differs |= given.is_length && given.word < 0;
        replay->recorded[position] = given;
    } else if (given.is_length && kind->trace[position].is_length) {
        replay_bind(replay, (int)kind->trace[position].word, given.word);
    } else {
        replay->differs |= given.is_length != kind->trace[position].is_length ||
                           given.word != kind->trace[position].word;
    }
}

static void put_word(struct replay *replay, int64_t word) {
    put(replay, (trace_word){word});
}

static void put_bytes(struct replay *replay, const void *bytes, size_t count) {
    put_word(replay, (int64_t)count);
    for (size_t at = 0; at < count && !replay->differs; at += sizeof(int64_t)) {
        int64_t word = 0;
        memcpy(&word, (const char *)bytes + at,
               count - at < sizeof word ? count - at : sizeof word);
        put_word(replay, word);
    }
}

/* The shape of a constant that the lowering has made cannot change, as nothing would replace it. */
static void put_shape(struct replay *replay, const td_tensor *tensor, bool may_change) {
    put_word(replay, tensor->rank << 8 | (int)tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) {
        put(replay, (trace_word){tensor->shape[axis], true});
        if (!may_change)
            put_word(replay, tensor->shape[axis]);
    }
}

static void put_attribute(struct replay *replay, const attribute *given, bool is_length) {
    bool is_list = given->kind == ATTRIBUTE_LIST;
    const double *numbers = is_list ? given->list.items : &given->number;
    size_t count = is_list ? given->list.count : given->kind == ATTRIBUTE_NUMBER;
    put_word(replay, (int64_t)count << 8 | given->kind);
    if (given->kind == ATTRIBUTE_TEXT)
        put_bytes(replay, given->text.bytes, given->text.length);
    else if (given->kind == ATTRIBUTE_BOOL)
        put_word(replay, given->flag);
    for (size_t i = 0; i < count; i++) {
        if (is_length && numbers[i] >= 0)
            put(replay, (trace_word){(int64_t)numbers[i], true});
        else
            put_bytes(replay, &numbers[i], sizeof *numbers);
    }
}

/* The node's inputs, and the results that it has added, have their numbers from 1 in input_index.
 */
static void put_value(struct replay *replay, const struct value *value,
                      struct value *const *inputs) {
    int64_t number = !value               ? ABSENT
                     : value->input_index ? (int64_t)value->input_index
                                          : OWN_CONSTANT;
    put_word(replay, number);
    if (!value)
        return;
    put_shape(replay, &value->tensor, number != OWN_CONSTANT);
    if (number != OWN_CONSTANT)
        return;
    for (size_t i = 0; i < replay->kind->node->input_count; i++) {
        if (inputs[i] && inputs[i]->constant == value->constant &&
            !replay->kind->tensors[i]->changed) {
            put_word(replay, -1 - (int64_t)i);
            return;
        }
    }
    put_bytes(replay, value->tensor.data, td_tensor_bytes(&value->tensor));
}

static void put_nodes(struct replay *replay, struct value *const *inputs) {
    size_t count = replay->kind->node->input_count;
    for (struct node *node = replay->graph.first; node && !replay->differs; node = node->next) {
        const schema *known = operator_schema(node->op);
        put_word(replay, (int64_t)node->input_count << 16 | node->op->id);
        for (size_t i = 0; i < known->count; i++)
            put_attribute(replay, &node->attributes[i], known->args[i].is_length);
        for (size_t i = 0; i < node->input_count; i++)
            put_value(replay, node->inputs[i], inputs);
        for (size_t i = 0; i < node->result_count; i++) {
            node->results[i]->input_index = ++count;
            put_shape(replay, &node->results[i]->tensor, true);
        }
    }
    replay->graph.first = replay->graph.last = NULL;
}

static bool same_elements(const td_tensor *a, const td_tensor *b) {
    return a->dtype == b->dtype && td_same_shape(a, b) &&
           (a->data == b->data ||
            (a->data && b->data && memcmp(a->data, b->data, td_tensor_bytes(a)) == 0));
}

void replay_settle(struct replay *replay, struct tensor_kind *kind, const struct value *value) {
    if (value && same_elements(&value->tensor, &kind->tensor))
        value = NULL;
    if (!kind->is_known)
        kind->changed = value;
    kind->is_known = true;
    replay->differs |= value && kind->changed
                           ? !same_elements(&value->tensor, &kind->changed->tensor)
                           : value != kind->changed;
}

static struct value *new_input(struct graph *graph, const struct tensor_kind *kind, size_t number) {
    const td_tensor *tensor = kind->changed ? &kind->changed->tensor : &kind->tensor;
    struct constant *constant = kind->changed ? kind->changed->constant : kind->constant;
    struct value *value =
        constant ? graph_constant(graph, tensor, constant) : graph_input(graph, tensor, NULL);
    if (value)
        value->input_index = number;
    return value;
}

static void lower_again(struct replay *replay, const struct node_kind *kind) {
    const struct onnx_node *node = kind->node;
    struct value **inputs = graph_take(&replay->graph, node->input_count, sizeof(struct value *));
    struct onnx_call call;
    if (!inputs || !call_start(&call, &replay->graph, node))
        return;
    for (size_t i = 0; i < node->input_count; i++)
        call.inputs[i] = inputs[i] =
            kind->tensors[i] ? new_input(&replay->graph, kind->tensors[i], i + 1) : NULL;
    if (!call_lower(&call))
        return;
    put_nodes(replay, inputs);
    for (size_t i = 0; i < node->output_count && !replay->differs; i++) {
        struct tensor_kind *output = kind->tensors[node->input_count + i];
        const struct value *value = node->outputs[i] ? call.outputs[i] : NULL;
        replay->differs |= !value != !output || (value && !value->constant != !output->constant);
        if (!value || replay->differs)
            continue;
        /* The graph has one value for both where a constant is passed on as it is. */
        if (value->constant)
            put_word(replay, (int64_t)value->input_index);
        else
            put_value(replay, value, inputs);
        replay_settle(replay, output, value);
    }
}

static void keep_trace(struct replay *replay, struct node_kind *kind) {
    kind->trace_length = replay->position;
    kind->trace = arena_copy(&replay->template->optimized.memory, replay->recorded,
                             kind->trace_length, sizeof *kind->trace);
    replay->differs |= !kind->trace;
    for (size_t i = 0; kind->trace && i < kind->trace_length; i++) {
        if (kind->trace[i].is_length)
            kind->lengths[kind->trace[i].word / 64] |= UINT64_C(1) << kind->trace[i].word % 64;
    }
}

static void keep_as_it_was(struct replay *replay, const struct node_kind *kind) {
    for (size_t i = 0; i < sizeof kind->lengths / sizeof *kind->lengths; i++) {
        for (uint64_t bits = kind->lengths[i]; bits; bits &= bits - 1) {
            int place = 64 * (int)i + __builtin_ctzll(bits);
            replay_bind(replay, place, replay->template->optimized.original.items[place]);
        }
    }
    for (size_t i = 0; i < kind->node->output_count; i++) {
        if (kind->tensors[kind->node->input_count + i])
            replay_settle(replay, kind->tensors[kind->node->input_count + i], NULL);
    }
}

void replay_node(struct replay *replay, struct node_kind *kind) {
    bool has_changed = replay->recorded;
    for (size_t i = 0; i < kind->node->input_count; i++)
        has_changed |= kind->tensors[i] && kind->tensors[i]->changed;
    if (!has_changed) {
        keep_as_it_was(replay, kind);
        return;
    }
    replay->kind = kind;
    replay->position = 0;
    lower_again(replay, kind);
    replay->differs |= graph_failed(&replay->graph) ||
                       (!replay->recorded && replay->position != kind->trace_length);
    if (replay->recorded && !replay->differs)
        keep_trace(replay, kind);
}
