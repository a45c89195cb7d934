/* Keeps a quantised model's activations in bytes, where floats would lie between a `dequantize` and
 * a `quantize`:
 *
 * - An elementwise function of one tensor of bytes becomes a table of 256 entries.
 * - The sum of two such tensors becomes a quantized_add.
 * - Views, concats, max pools and nearest resizes move bytes, since rounding commutes with them. */
#include "graph/passes/expressions.h"

#include <math.h>

enum { ENTRIES = 256, DEEPEST = 6 };

static bool is_arithmetic(const struct node *node) {
    return node->dtype == TD_FLOAT32 &&
           (node_has_trait(node, ACTIVATION) || node_is(node, OP_add) || node_is(node, OP_sub) ||
            node_is(node, OP_mul) || node_is(node, OP_div));
}

/* The one tensor of bytes of which a value is an elementwise function, or NULL. */
static struct value *source_of(struct value *value, int depth) {
    const struct node *node = value->node;
    if (td_dtype_size(value->tensor.dtype) == 1 && !node_is(node, OP_lookup))
        return value;
    if (!node || !node->origin.relaxed_order || depth == DEEPEST ||
        !(node_is(node, OP_lookup) || node_is(node, OP_dequantize) || is_arithmetic(node)))
        return NULL;
    struct value *source = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        if (read_scalar(node->inputs[i], &(double){0}))
            continue;
        struct value *own = source_of(node->inputs[i], depth + 1);
        if (!own || (source && own != source))
            return NULL;
        source = own;
    }
    return source && td_same_shape(&source->tensor, &value->tensor) ? source : NULL;
}

/* What the value would be if its source were `bytes`. */
static struct value *emit_function(struct graph *graph, struct value *value,
                                   const struct value *source, struct value *bytes) {
    if (value == source || value->constant)
        return value == source ? bytes : value;
    const struct node *node = value->node;
    const schema *known = operator_schema(node->op);
    node_arg args[MAX_ARGS];
    for (size_t i = 0; i < known->count; i++) {
        args[i] = node_argument(node, known->args[i].name);
        if (args[i].value)
            args[i].value = emit_function(graph, args[i].value, source, bytes);
    }
    return emit_op(graph, node->op->id, args, known->count);
}

/* Every byte, in the order of uint8. */
static struct value *emit_all_bytes(struct graph *graph, td_dtype dtype) {
    uint8_t bytes[ENTRIES];
    for (int i = 0; i < ENTRIES; i++)
        bytes[i] = (uint8_t)i;
    return graph_literal(graph, &(td_tensor){dtype, 1, {ENTRIES}, bytes});
}

static struct value *emit_lookup(struct graph *graph, struct value *source, struct value *table) {
    if (!table || !table->constant) {
        discard_value(graph, table);
        return NULL;
    }
    double entries[ENTRIES];
    bool changes = table->tensor.dtype != source->tensor.dtype;
    for (int i = 0; i < ENTRIES; i++) {
        entries[i] = ((const uint8_t *)read_constant(table))[i];
        changes |= entries[i] != i;
    }
    return !changes ? source
                    : emit_op(graph, OP_lookup,
                              ARGS(WITH_VALUE("x", source), WITH_NUMBERS("table", entries, ENTRIES),
                                   WITH_TEXT("dtype", td_dtype_name(table->tensor.dtype))));
}

static struct value *emit_quantize(struct graph *graph, const struct node *like, struct value *x) {
    return emit_op(
        graph, OP_quantize,
        ARGS(WITH_VALUE("x", x), node_argument(like, "scale"), node_argument(like, "zero_point")));
}

static bool moves_elements(const struct node *node) {
    if (!node || !node->origin.relaxed_order)
        return false;
    return node->is_view || node_is(node, OP_max_pool) ||
           (node_is(node, OP_resize) && td_text_is(node_attribute(node, "mode").text, "nearest"));
}

static bool is_moved_function(struct value *value) {
    for (int depth = 0; depth < DEEPEST && moves_elements(value->node); depth++)
        value = value->node->inputs[0];
    return source_of(value, 0);
}

/* Whether it is a ReLU or a clip at which the bytes saturate anyway. */
static bool is_within_range(const struct node *node, const struct node *quantize) {
    double scale = node_number(quantize, "scale"), zero_point = node_number(quantize, "zero_point");
    if (node_is(node, OP_relu))
        return zero_point == 0;
    return node_is(node, OP_clip) && node_number(node, "min") / scale + zero_point < 0.49 &&
           node_number(node, "max") / scale + zero_point > UINT8_MAX - 0.49;
}

static struct value *emit_sum(struct graph *graph, const struct node *quantize,
                              const struct node *add) {
    const struct node *a = producer(add->inputs[0], OP_dequantize);
    const struct node *b = producer(add->inputs[1], OP_dequantize);
    if (!a || !b)
        return NULL;
    double scale = node_number(quantize, "scale");
    double a_factor = node_number(a, "scale") / scale, b_factor = node_number(b, "scale") / scale;
    double shift = node_number(quantize, "zero_point") - a_factor * node_number(a, "zero_point") -
                   b_factor * node_number(b, "zero_point");
    /* With larger factors, the terms would lose a step to rounding. */
    if (fmax(a_factor, b_factor) > 1000)
        return NULL;
    return try_op(graph, OP_quantized_add,
                  ARGS(WITH_VALUE("a", a->inputs[0]), WITH_VALUE("b", b->inputs[0]),
                       WITH_NUMBER("a_factor", a_factor), WITH_NUMBER("b_factor", b_factor),
                       WITH_NUMBER("shift", shift)));
}

static struct value *emit_bytes(struct graph *graph, const struct node *quantize, struct value *x,
                                int depth);

static struct value *emit_joined(struct graph *graph, const struct node *quantize,
                                 const struct node *concat, int depth) {
    node_arg given = node_argument(concat, "tensors");
    struct value **parts = graph_take(graph, given.value_count, sizeof(struct value *));
    for (size_t i = 0; parts && i < given.value_count; i++) {
        parts[i] = emit_bytes(graph, quantize, given.values[i], depth + 1);
        parts[i] = parts[i] ? parts[i] : emit_quantize(graph, quantize, given.values[i]);
    }
    return parts ? emit_concat(graph, parts, given.value_count, concat->concat_axis) : NULL;
}

/* A slice comes before a table, which then has less to do, and can write into a concat. */
static struct value *emit_moved(struct graph *graph, const struct node *move, struct value *bytes) {
    const struct node *lookup = producer(bytes, OP_lookup);
    if (!lookup || bytes->uses > 0 || !node_is(move, OP_slice))
        return bytes ? amend_node(graph, move, ARGS(WITH_VALUE("x", bytes))) : NULL;
    struct value *part = amend_node(graph, move, ARGS(WITH_VALUE("x", lookup->inputs[0])));
    part = amend_node(graph, lookup, ARGS(WITH_VALUE("x", part)));
    discard_value(graph, bytes);
    return part;
}

/* The bytes that `quantize` would make of x, or NULL if there is no better way to them. */
static struct value *emit_bytes(struct graph *graph, const struct node *quantize, struct value *x,
                                int depth) {
    const struct node *node = x->node;
    struct value *source = source_of(x, 0);
    if (source) {
        struct value *all = emit_all_bytes(graph, source->tensor.dtype);
        return emit_lookup(graph, source,
                           emit_quantize(graph, quantize, emit_function(graph, x, source, all)));
    }
    if (!node || !node->origin.relaxed_order || depth == DEEPEST)
        return NULL;
    if (is_within_range(node, quantize) && x->uses == 1) {
        struct value *bytes = emit_bytes(graph, quantize, node->inputs[0], depth + 1);
        return bytes ? bytes : emit_quantize(graph, quantize, node->inputs[0]);
    }
    if (is_plain_add(node))
        return emit_sum(graph, quantize, node);
    if (node_is(node, OP_concat) && x->uses == 1)
        return emit_joined(graph, quantize, node, depth);
    if (moves_elements(node) && is_moved_function(x))
        return emit_moved(graph, node, emit_bytes(graph, quantize, node->inputs[0], depth + 1));
    return NULL;
}

void bytes_pass(struct graph *graph, struct node *node) {
    struct value *result = node->results[0];
    if (!node->origin.relaxed_order)
        return;
    if (node_is(node, OP_quantize))
        replace_value(graph, result, emit_bytes(graph, node, node->inputs[0], 0));
    struct value *source = node_is(node, OP_lookup) && producer(node->inputs[0], OP_lookup)
                               ? source_of(result, 0)
                               : NULL;
    if (source) {
        struct value *all = emit_all_bytes(graph, source->tensor.dtype);
        replace_value(graph, result,
                      emit_lookup(graph, source, emit_function(graph, result, source, all)));
    }
}
