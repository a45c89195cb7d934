#include "graph/onnx/stages.h"

#include "graph/onnx/obstacles.h"
#include "graph/onnx/operators/table.h"

static bool expect_dtype(bool fits, size_t index, const char *expected, td_dtype given,
                         td_error *error) {
    return fits || td_fail(error, TD_INVALID_ARGUMENT, "input %zu: expected %s, got %s", index,
                           expected, td_dtype_name(given));
}

static bool check_input(struct onnx_node *node, size_t index, bool *from_elements,
                        td_error *error) {
    const struct symbol *input = node->inputs[index];
    int role = role_at(node->op->inputs, index);
    *from_elements |= role == GENERATOR;
    if (!input)
        return !role || (role & MAYBE) || role == GENERATOR || role == QUANTIZATION ||
               role == REFUSED || td_fail(error, TD_INVALID_ARGUMENT, "it lacks input %zu", index);
    td_dtype dtype = input->tensor.dtype;
    *from_elements |= input->from_elements && (role & ~MAYBE) != SHAPE_ONLY;
    if (!dtype)
        return true;
    switch (role & ~MAYBE) {
    case DATA:
    case SHAPE_ONLY:
        node->dtype = node->dtype ? node->dtype : dtype;
        return expect_dtype(dtype == node->dtype, index, td_dtype_name(node->dtype), dtype, error);
    case BOOLS:
        return expect_dtype(dtype == TD_BOOL8, index, "bool", dtype, error);
    case INDICES:
        return expect_dtype(dtype == TD_INT32 || dtype == TD_INT64, index, "int32 or int64", dtype,
                            error);
    case SETTING:
    case ANY_DATA:
    case TABLE:
        return true;
    case REFUSED:
        return td_fail(error, TD_UNSUPPORTED, "its input %zu is not supported", index);
    default:
        return td_fail(error, TD_INVALID_ARGUMENT, "it has %zu inputs, which is too many",
                       node->input_count);
    }
}

static td_dtype dtype_in_attributes(const struct onnx_node *node) {
    for (const onnx_attribute_spec *spec = node->op->attributes; spec->name; spec++) {
        if (spec->type != ONNX_DTYPE)
            continue;
        const onnx_attribute *given = onnx_attribute_find(node, spec->name);
        return (td_dtype)(given ? given->integer : spec->value ? spec->value : node->dtype);
    }
    const onnx_attribute *first = node->attribute_count ? node->attributes : NULL;
    if (first && first->tensor)
        return first->tensor->tensor.dtype;
    return first && (first->type == ONNX_INT || first->type == ONNX_INTS) ? TD_INT64 : TD_FLOAT32;
}

static bool has_known_inputs(const struct onnx_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !node->inputs[i]->tensor.dtype)
            return false;
    }
    return true;
}

static td_dtype output_dtype(const struct onnx_node *node, size_t index) {
    switch (role_at(node->op->outputs, index)) {
    case DATA:
        return node->dtype;
    case BOOLS:
        return TD_BOOL8;
    case INDICES:
        return TD_INT64;
    case STATISTIC:
        return TD_FLOAT32;
    case TYPED_BY_ATTRIBUTE:
        return dtype_in_attributes(node);
    case CARRIED:
        return node->inputs[index]->tensor.dtype;
    case TYPED_BY_OPERATOR:
        return has_known_inputs(node) ? node->op->output_dtype(node, index) : 0;
    default:
        return 0;
    }
}

bool onnx_check_node(struct loader *loader, struct onnx_node *node) {
    td_error *error = loader->error;
    bool from_elements = node->op == onnx_loop_head;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!check_input(node, i, &from_elements, error) &&
            !note_obstacle(loader, node->op->name, node->label))
            return false;
    }
    if (!node->dtype && node->input_count && node->inputs[0])
        node->dtype = node->inputs[0]->tensor.dtype;
    bool is_taken = !node->dtype || node->op->dtypes == ANY_DTYPE ||
                    node->op->dtypes & DTYPE_BIT(onnx_computed_dtype(node->op, node->dtype));
    if (!is_taken)
        td_error_set(error, TD_UNSUPPORTED, "%s is not supported", td_dtype_name(node->dtype));
    for (size_t i = 0; i < node->output_count; i++) {
        struct symbol *output = node->outputs[i];
        if (!output)
            continue;
        int role = role_at(node->op->outputs, i);
        output->from_elements = from_elements;
        output->has_4_bits = node->op->moves && node->inputs[0]->has_4_bits;
        output->tensor.dtype = output_dtype(node, i);
        bool is_refused =
            role == TYPED_BY_OPERATOR && !output->tensor.dtype && has_known_inputs(node);
        if ((!role || is_refused) && is_taken)
            td_error_set(error, TD_UNSUPPORTED, "its output %zu is not supported", i);
    }
    return error->code == TD_OK || note_obstacle(loader, node->op->name, node->label);
}

static bool is_dynamic(const struct onnx_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (input_role(node, i) == SETTING && node->inputs[i] && node->inputs[i]->from_elements)
            return true;
    }
    return node->op == onnx_loop_head;
}

bool onnx_check(struct loader *loader) {
    struct model *model = loader->model;
    for (size_t n = 0; n < model->node_count; n++) {
        if (!onnx_check_node(loader, model->nodes[n])) {
            onnx_blame_node(model->nodes[n], loader->error);
            return false;
        }
        model->description.is_dynamic |= is_dynamic(model->nodes[n]);
    }
    for (size_t i = 0; i < model->description.output_count; i++) {
        model_port *port = (model_port *)&model->description.outputs[i];
        td_dtype dtype = model->outputs[i]->tensor.dtype;
        if (port->dtype && port->dtype != dtype)
            return td_fail(loader->error, TD_INVALID_ARGUMENT,
                           "output %s: it is declared as %s, but the graph gives %s",
                           quote_name(port->name).string, td_dtype_name(port->dtype),
                           td_dtype_name(dtype));
        port->dtype = dtype;
    }
    return true;
}
