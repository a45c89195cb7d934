/* Einsum, as views, sums and matrix products. The operands are multiplied from the left.
 *
 * A label is a number: the axes of an ellipsis come first, and then the letters in the order of
 * ASCII. An axis of length 1 is dropped with its label, which is what makes it broadcast. */
#include "graph/onnx/operators/table.h"

enum { LETTERS = 26, LABELS = TD_MAX_RANK + 2 * LETTERS };

/* Bit i stands for label i. */
typedef uint64_t label_set;

typedef struct {
    struct value *value;
    integers labels; /* of its axes */
} operand;

struct einsum {
    struct onnx_call *call;
    struct graph *graph;
    const char *next, *end; /* what is left of the equation */
    int64_t lengths[LABELS];
    size_t uses[LABELS];
};

static label_set set_of(integers labels) {
    label_set set = 0;
    for (int i = 0; i < labels.count; i++)
        set |= UINT64_C(1) << labels.items[i];
    return set;
}

/* Those of the labels that are in the set, in their order. */
static integers labels_in(integers labels, label_set set) {
    integers kept = {0};
    for (int i = 0; i < labels.count; i++) {
        if (set >> labels.items[i] & 1)
            kept.items[kept.count++] = labels.items[i];
    }
    return kept;
}

static void append(struct einsum *einsum, integers *list, int64_t item) {
    if (call_allows_rank(einsum->call, (size_t)list->count + 1))
        list->items[list->count++] = item;
}

static integers joined(struct einsum *einsum, integers first, integers second) {
    for (int i = 0; i < second.count; i++)
        append(einsum, &first, second.items[i]);
    return first;
}

static integers shape_of(const struct einsum *einsum, integers labels) {
    for (int i = 0; i < labels.count; i++)
        labels.items[i] = einsum->lengths[labels.items[i]];
    return labels;
}

/* The first axis with the label, or else their count. */
static int axis_of(integers labels, int64_t label) {
    int axis = 0;
    while (axis < labels.count && labels.items[axis] != label)
        axis++;
    return axis;
}

/* Reading the equation. */

static bool skip(struct einsum *einsum, const char *text) {
    while (einsum->next < einsum->end && *einsum->next == ' ')
        einsum->next++;
    size_t length = strlen(text);
    bool found =
        (size_t)(einsum->end - einsum->next) >= length && memcmp(einsum->next, text, length) == 0;
    einsum->next += found ? length : 0;
    return found;
}

static void read_letters(struct einsum *einsum, integers *labels) {
    for (; skip(einsum, "") && einsum->next < einsum->end; einsum->next++) {
        char letter = *einsum->next;
        if (letter >= 'A' && letter <= 'Z')
            append(einsum, labels, TD_MAX_RANK + letter - 'A');
        else if (letter >= 'a' && letter <= 'z')
            append(einsum, labels, TD_MAX_RANK + LETTERS + letter - 'a');
        else
            return;
    }
}

/* The labels of the ellipses that have been read. Shorter ones line up with the end. */
static integers ellipsis_labels(const struct einsum *einsum) {
    int first = 0;
    while (first < TD_MAX_RANK && !einsum->uses[first])
        first++;
    return axes_between(first, TD_MAX_RANK);
}

/* An ellipsis takes the other axes of `tensor`. Without one, it is that of the result. */
static integers read_term(struct einsum *einsum, const td_tensor *tensor) {
    integers labels = {0}, after = {0};
    read_letters(einsum, &labels);
    if (!skip(einsum, "..."))
        return labels;
    read_letters(einsum, &after);
    int hidden = tensor ? (int)larger(tensor->rank - labels.count - after.count, 0) : 0;
    integers middle =
        tensor ? axes_between(TD_MAX_RANK - hidden, TD_MAX_RANK) : ellipsis_labels(einsum);
    return joined(einsum, joined(einsum, labels, middle), after);
}

static bool read_operand(struct einsum *einsum, size_t index, operand *read) {
    struct value *value = einsum->call->inputs[index];
    const td_tensor *tensor = &value->tensor;
    bool fits = index == 0 || skip(einsum, ",");
    *read = (operand){value, read_term(einsum, tensor)};
    fits &= read->labels.count == tensor->rank;
    for (int axis = 0; fits && axis < tensor->rank; axis++) {
        int64_t label = read->labels.items[axis], *length = &einsum->lengths[label];
        if (einsum->uses[label]++ == 0 || *length == 1)
            *length = tensor->shape[axis];
        fits = (tensor->shape[axis] == *length || tensor->shape[axis] == 1) &&
               tensor->shape[axis] == tensor->shape[axis_of(read->labels, label)];
    }
    return fits || call_invalid(einsum->call, "input %zu, %s, does not fit the equation", index,
                                td_shape_phrase(tensor).string);
}

/* Without an arrow, the result has the ellipsis and the letters that come once. */
static integers read_result(struct einsum *einsum) {
    bool is_given = skip(einsum, "->");
    integers labels = is_given ? read_term(einsum, NULL) : ellipsis_labels(einsum);
    for (int label = TD_MAX_RANK; !is_given && label < LABELS; label++) {
        if (einsum->uses[label] == 1)
            append(einsum, &labels, label);
    }
    bool is_valid = skip(einsum, "") && einsum->next == einsum->end;
    for (int i = 0; i < labels.count; i++)
        is_valid &= einsum->uses[labels.items[i]] > 0 && axis_of(labels, labels.items[i]) == i;
    if (!is_valid)
        call_invalid(einsum->call, "the equation is not valid for %zu inputs",
                     einsum->call->node->input_count);
    return labels;
}

/* Computing. */

static operand without_ones(struct einsum *einsum, operand given) {
    integers labels = {0};
    for (int axis = 0; axis < given.labels.count; axis++) {
        if (given.value->tensor.shape[axis] != 1)
            labels.items[labels.count++] = given.labels.items[axis];
    }
    return (operand){emit_reshape(einsum->graph, given.value, shape_of(einsum, labels)), labels};
}

/* Two axes with one label become their diagonal, which is then the last axis. */
static operand without_repeats(struct einsum *einsum, operand given) {
    struct graph *graph = einsum->graph;
    for (int axis = 0; axis < given.labels.count; axis++) {
        int64_t label = given.labels.items[axis], length = einsum->lengths[label];
        int first = axis_of(given.labels, label);
        if (first == axis)
            continue;
        integers order = {0}, labels = {0};
        for (int other = 0; other < given.labels.count; other++) {
            if (other != first && other != axis) {
                order.items[order.count++] = other;
                labels.items[labels.count++] = given.labels.items[other];
            }
        }
        struct value *x =
            emit_permute(graph, given.value, joined(einsum, order, LIST_OF(first, axis)));
        x = emit_reshape(graph, x,
                         joined(einsum, shape_of(einsum, labels), LIST_OF(length * length)));
        x = emit_slice(graph, x, labels.count, 0, length, length + 1);
        return without_repeats(einsum, (operand){x, joined(einsum, labels, LIST_OF(label))});
    }
    return given;
}

static operand summed_to(struct einsum *einsum, operand given, label_set kept) {
    integers axes = {0};
    for (int axis = 0; axis < given.labels.count; axis++) {
        if (!(kept >> given.labels.items[axis] & 1))
            axes.items[axes.count++] = axis;
    }
    if (axes.count == 0)
        return given;
    return (operand){emit_reduce(einsum->graph, OP_sum, given.value, axes, false),
                     labels_in(given.labels, kept)};
}

/* `labels` are the operand's in another order. The result is reshaped to `shape`. */
static struct value *emit_arranged(struct einsum *einsum, operand given, integers labels,
                                   integers shape) {
    for (int i = 0; i < labels.count; i++)
        labels.items[i] = axis_of(given.labels, labels.items[i]);
    return emit_reshape(einsum->graph, emit_permute(einsum->graph, given.value, labels), shape);
}

static int64_t count_of(const struct einsum *einsum, integers labels) {
    int64_t count = 1;
    for (int i = 0; i < labels.count; i++)
        count *= einsum->lengths[labels.items[i]];
    return count;
}

/* Each label of an operand is in the other or in `kept`. Integers are multiplied element by element
 * and then summed, since the matrix kernels take floats alone. */
static operand multiplied(struct einsum *einsum, operand a, operand b, label_set kept) {
    struct graph *graph = einsum->graph;
    label_set shared = set_of(a.labels) & set_of(b.labels);
    integers batch = labels_in(a.labels, shared & kept),
             summed = labels_in(a.labels, shared & ~kept);
    integers rows = labels_in(a.labels, ~shared), columns = labels_in(b.labels, ~shared);
    integers leading =
        batch.count + 3 <= TD_MAX_RANK ? shape_of(einsum, batch) : LIST_OF(count_of(einsum, batch));
    int64_t m = count_of(einsum, rows), k = count_of(einsum, summed), n = count_of(einsum, columns);
    bool is_matmul = summed.count > 0 && DTYPE_BIT(einsum->call->node->dtype) & FLOAT_DTYPES;
    integers left = joined(einsum, joined(einsum, batch, rows), summed);
    integers right = joined(einsum, joined(einsum, batch, summed), columns);
    struct value *y = emit_binary(
        graph, is_matmul ? OP_matmul : OP_mul,
        emit_arranged(einsum, a, left,
                      joined(einsum, leading, is_matmul ? LIST_OF(m, k) : LIST_OF(m, k, 1))),
        emit_arranged(einsum, b, right,
                      joined(einsum, leading, is_matmul ? LIST_OF(k, n) : LIST_OF(1, k, n))));
    if (!is_matmul && summed.count > 0)
        y = emit_reduce(graph, OP_sum, y, LIST_OF(-2), false);
    integers labels = joined(einsum, joined(einsum, batch, rows), columns);
    return (operand){emit_reshape(graph, y, shape_of(einsum, labels)), labels};
}

static struct value *lower_einsum(struct onnx_call *call) {
    const onnx_attribute *equation = onnx_attribute_find(call->node, "equation");
    struct einsum einsum = {call, call->graph, equation->items,
                            (const char *)equation->items + equation->count};
    size_t count = call->node->input_count;
    operand *operands = graph_take(call->graph, count, sizeof *operands);
    label_set *later = graph_take(call->graph, count + 1, sizeof *later); /* from each operand on */
    for (size_t i = 0; operands && later && i < count && read_operand(&einsum, i, &operands[i]);)
        i++;
    integers result = read_result(&einsum);
    if (!operands || !later || graph_failed(call->graph))
        return NULL;
    later[count] = set_of(result);
    for (size_t i = count; i-- > 0;) {
        operands[i] = without_repeats(&einsum, without_ones(&einsum, operands[i]));
        later[i] = later[i + 1] | set_of(operands[i].labels);
    }
    operand y = summed_to(&einsum, operands[0], later[1]);
    for (size_t i = 1; i < count && !graph_failed(call->graph); i++)
        y = multiplied(&einsum, y, summed_to(&einsum, operands[i], later[i + 1] | set_of(y.labels)),
                       later[i + 1]);
    return emit_arranged(&einsum, y, labels_in(result, set_of(y.labels)),
                         shape_of(&einsum, result));
}

const struct onnx_operator onnx_einsum_operators[] = {
    {"Einsum", IN(DATA | REPEATED), OUT(DATA), NUMBER_DTYPES, lower_einsum,
     .attributes = ATTRIBUTES({"equation", ONNX_STRING, .required = true})},
    {NULL},
};
