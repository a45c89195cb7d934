#include "graph/onnx/operators/operator.h"
#include "graph/onnx/operators/packing.h"
#include "graph/onnx/operators/quantize.h"

struct weight_packing {
    pack_function *pack;
    pair parameters;
    bool has_quantization, has_given_bytes;
    struct packing_args args;
    td_tensor tensor;
    struct constant *constant; /* held until release_packings */
    struct weight_packing *next;
};

bool call_start(struct onnx_call *call, struct graph *graph, const struct onnx_node *node) {
    struct value **values =
        graph_take(graph, node->input_count + node->output_count, sizeof(struct value *));
    if (!values)
        return false;
    *call = (struct onnx_call){graph, node, values, values + node->input_count};
    return true;
}

struct value *emit_constant(struct graph *graph, const struct symbol *symbol) {
    return symbol && symbol->constant ? graph_constant(graph, &symbol->tensor, symbol->constant)
                                      : NULL;
}

bool call_lower(struct onnx_call *call) {
    const struct onnx_node *node = call->node;
    if (node->rounds_input && !node->has_given_bytes)
        call->inputs[0] =
            emit_rounded(call->graph, call->inputs[0], call->inputs[node->input_count - 1]);
    size_t fold_bytes = call->graph->fold_bytes;
    call->graph->fold_bytes = node->must_fold ? SIZE_MAX : fold_bytes;
    call->graph->defers_fills = node->feeds_only_data;
    if (!graph_failed(call->graph))
        call->outputs[0] = node->op->lower(call);
    call->graph->fold_bytes = fold_bytes;
    call->graph->defers_fills = false;
    return !graph_failed(call->graph);
}

node_origin onnx_origin(node_origin outer, const struct onnx_node *node) {
    outer.label = node->label;
    outer.type = node->op->name;
    return outer;
}

void onnx_blame_node(const struct onnx_node *node, td_error *error) {
    origin_blame(onnx_origin((node_origin){0}, node), error);
}

bool call_allows_rank(struct onnx_call *call, size_t rank) {
    if (rank > TD_MAX_RANK)
        graph_fail(call->graph, TD_UNSUPPORTED, "a rank of %zu is over the limit of %d", rank,
                   TD_MAX_RANK);
    return rank <= TD_MAX_RANK;
}

bool call_expects_rank(struct onnx_call *call, size_t index, int least, int most) {
    const td_tensor *given = index == 1 ? call_weight(call) : &call->inputs[index]->tensor;
    return (given->rank >= least && given->rank <= most) ||
           call_invalid(call, "input %zu: expected %s%d axes, got %s", index,
                        least == most         ? ""
                        : given->rank < least ? "at least "
                                              : "at most ",
                        given->rank < least ? least : most, td_shape_phrase(given).string);
}

int64_t call_integer(const struct onnx_call *call, const char *name, int64_t fallback) {
    const onnx_attribute *given = onnx_attribute_find(call->node, name);
    return given ? given->integer : fallback;
}

double call_number(const struct onnx_call *call, const char *name, double fallback) {
    const onnx_attribute *given = onnx_attribute_find(call->node, name);
    return given ? given->number : fallback;
}

integer_list call_list(const struct onnx_call *call, const char *name) {
    const onnx_attribute *given = name ? onnx_attribute_find(call->node, name) : NULL;
    return given ? (integer_list){given->count, given->items} : (integer_list){0};
}

const char *call_text(const struct onnx_call *call, const char *name) {
    const onnx_attribute_spec *spec = call->node->op->attributes;
    while (strcmp(spec->name, name) != 0)
        spec++;
    return spec->choices[call_integer(call, name, 0)];
}

/* Returns the elements of a setting as `wide`, which is int64 or float64. They have that dtype in
 * the file, or the one of half its size. */
static const void *read_setting(struct onnx_call *call, size_t index, td_dtype wide,
                                size_t *count) {
    const struct value *value = call->inputs[index];
    td_dtype dtype = value->tensor.dtype, narrow = wide == TD_INT64 ? TD_INT32 : TD_FLOAT32;
    *count = 0;
    if (dtype != wide && dtype != narrow)
        return call_invalid(call, "input %zu: expected %s or %s, got %s", index,
                            td_dtype_name(narrow), td_dtype_name(wide), td_dtype_name(dtype));
    if (!value->constant)
        return graph_fail(call->graph, TD_UNSUPPORTED,
                          "input %zu takes too much work to compute from constants and shapes",
                          index);
    size_t length = (size_t)td_tensor_count(&value->tensor), size = td_dtype_size(dtype);
    char *items = graph_take(call->graph, length, sizeof(int64_t));
    if (!items)
        return NULL;
    for (size_t i = 0; i < length; i++) {
        union {
            int32_t int32;
            float float32;
            int64_t int64;
            double float64;
        } item = {0};
        memcpy(&item, (const char *)value->tensor.data + i * size, size);
        if (dtype == TD_INT32)
            item.int64 = (int64_t){item.int32};
        if (dtype == TD_FLOAT32)
            item.float64 = (double){item.float32};
        memcpy(items + i * sizeof item, &item, sizeof item);
    }
    *count = length;
    return items;
}

static bool has_input(const struct onnx_call *call, size_t index) {
    return index < call->node->input_count && call->inputs[index];
}

integer_list call_integers(struct onnx_call *call, size_t index, const char *name) {
    if (!has_input(call, index))
        return call_list(call, name);
    integer_list list;
    list.items = read_setting(call, index, TD_INT64, &list.count);
    return list;
}

number_list call_numbers(struct onnx_call *call, size_t index, const char *name) {
    number_list list = {0};
    if (has_input(call, index)) {
        list.items = read_setting(call, index, TD_FLOAT64, &list.count);
        return list;
    }
    const onnx_attribute *given = name ? onnx_attribute_find(call->node, name) : NULL;
    double *items = given ? graph_take(call->graph, given->count, sizeof *items) : NULL;
    for (; items && list.count < given->count; list.count++)
        items[list.count] = ((const float *)given->items)[list.count];
    list.items = items;
    return list;
}

int64_t call_scalar(struct onnx_call *call, size_t index, const char *name, int64_t fallback) {
    if (!has_input(call, index))
        return name ? call_integer(call, name, fallback) : fallback;
    integer_list list = call_integers(call, index, NULL);
    if (list.count == 1)
        return list.items[0];
    call_invalid(call, "input %zu: expected one element, got %zu", index, list.count);
    return 0;
}

integers call_shape(struct onnx_call *call, size_t index, int64_t least) {
    integer_list list = call_integers(call, index, NULL);
    integers shape = {0};
    if (!call_allows_rank(call, list.count))
        return shape;
    for (size_t i = 0; i < list.count; i++) {
        if (list.items[i] < least || list.items[i] > TD_MAX_COUNT) {
            graph_fail(call->graph, list.items[i] < least ? TD_INVALID_ARGUMENT : TD_TOO_LARGE,
                       "input %zu: expected numbers from %" PRId64 " to 2^40, got %" PRId64, index,
                       least, list.items[i]);
            return (integers){0};
        }
        shape.items[shape.count++] = list.items[i];
    }
    return shape;
}

int call_axis(struct onnx_call *call, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    call_invalid(call, "a tensor of rank %d has no axis %" PRId64, rank, axis);
    return 0;
}

integers call_axes(struct onnx_call *call, integer_list axes, int rank) {
    integers resolved = {0};
    bool seen[TD_MAX_RANK] = {false};
    for (size_t i = 0; i < axes.count; i++) {
        int axis = call_axis(call, axes.items[i], rank);
        if (seen[axis])
            call_invalid(call, "axis %d is listed twice", axis);
        if (graph_failed(call->graph))
            return (integers){0};
        seen[axis] = true;
        resolved.items[resolved.count++] = axis;
    }
    return resolved;
}

bool constant_number(const struct value *value, double *number) {
    if (!value->constant || td_tensor_count(&value->tensor) != 1)
        return false;
    if (value->tensor.dtype == TD_FLOAT32) {
        float single;
        memcpy(&single, value->tensor.data, sizeof single);
        *number = single;
        return true;
    }
    return value->tensor.dtype == TD_FLOAT64 && memcpy(number, value->tensor.data, sizeof *number);
}

static struct value *try_pack(struct graph *graph, pack_function *pack, const weight_form *form,
                              pair parameters) {
    struct value *packed = graph_failed(graph) ? NULL : pack(graph, form, parameters);
    if (graph->error.code == TD_INVALID_ARGUMENT)
        graph->error = (td_error){TD_OK};
    return packed;
}

bool call_pack(struct onnx_call *call, pack_function *pack, pair parameters, int64_t columns,
               int column_axis) {
    if (graph_failed(call->graph))
        return false;
    struct symbol *weight = call->node->inputs[1];
    struct weight_packing *packing = weight->packings;
    while (packing && (packing->pack != pack || packing->parameters.height != parameters.height ||
                       packing->parameters.width != parameters.width ||
                       packing->has_quantization != has_quantization(call->node)))
        packing = packing->next;
    if (!packing) {
        weight_form form = choose_weight_form(call, columns, column_axis);
        struct value *packed = try_pack(call->graph, pack, &form, parameters);
        /* Some kernels take only floats. */
        if (!packed && form.packing.operands != OPERANDS_float32) {
            form = (weight_form){call->inputs[1], .packing.group = LARGEST_GROUP};
            packed = try_pack(call->graph, pack, &form, parameters);
        }
        if (!packed || !packed->constant ||
            !(packing = graph_take(call->graph, 1, sizeof *packing)))
            return false;
        bool has_bytes =
            form.packing.operands == OPERANDS_int8 || form.packing.operands == OPERANDS_uint8;
        *packing = (struct weight_packing){pack,
                                           parameters,
                                           has_quantization(call->node),
                                           has_bytes && form.scales,
                                           form.packing,
                                           packed->tensor,
                                           constant_retain(packed->constant),
                                           weight->packings};
        weight->packings = packing;
    }
    call->packing = packing->args;
    call->has_given_bytes = packing->has_given_bytes;
    return (call->inputs[1] = graph_constant(call->graph, &packing->tensor, packing->constant));
}

void release_packings(const struct symbol *weight) {
    for (const struct weight_packing *packing = weight->packings; packing; packing = packing->next)
        constant_release(packing->constant);
}

const td_tensor *call_weight(const struct onnx_call *call) {
    return call->node->unpacked ? call->node->unpacked : &call->inputs[1]->tensor;
}
