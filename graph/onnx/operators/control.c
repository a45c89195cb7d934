/* The operators that only pass values on. */
#include "graph/onnx/operators/table.h"

static struct value *lower_identity(struct onnx_call *call) {
    return call->inputs[0];
}

/* A setting that is one bool. */
static bool read_flag(struct onnx_call *call, size_t index) {
    const td_tensor *flag = &call->inputs[index]->tensor;
    if (flag->dtype != TD_BOOL8)
        return call_invalid(call, "input %zu: expected bool, got %s", index,
                            td_dtype_name(flag->dtype));
    call->inputs[index] = emit_cast(call->graph, call->inputs[index], TD_INT64);
    return call_scalar(call, index, NULL, 0) != 0;
}

static struct value *lower_if(struct onnx_call *call) {
    bool taken = read_flag(call, 0);
    call->outputs[1] = taken ? NULL : call->inputs[0];
    return taken ? call->inputs[0] : NULL;
}

static struct value *lower_merge(struct onnx_call *call) {
    return call->inputs[0] ? call->inputs[1] : call->inputs[2];
}

static bool check_inference_mode(struct onnx_call *call) {
    if (call->inputs[2] && read_flag(call, 2))
        graph_fail(call->graph, TD_UNSUPPORTED, "training mode is not supported");
    return false;
}

static struct value *lower_dropout(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    check_inference_mode(call);
    if (call->node->outputs[1])
        call->outputs[1] =
            emit_expand(call->graph, emit_scalar(call->graph, TD_BOOL8, 1), lengths_of(&x->tensor));
    return x;
}

const struct onnx_operator onnx_control_operators[] = {
    {"Identity", IN(DATA), OUT(DATA), ANY_DTYPE, lower_identity},
    {"If", IN(SETTING), OUT(BOOLS, BOOLS), ANY_DTYPE, lower_if,
     .attributes = ATTRIBUTES({"then_branch", ONNX_GRAPH, .required = true},
                              {"else_branch", ONNX_GRAPH, .required = true})},
    {"Dropout", IN(DATA, ANY_DATA | MAYBE, SETTING | MAYBE), OUT(DATA, BOOLS), ANY_DTYPE,
     lower_dropout, .attributes = ATTRIBUTES({"ratio", ONNX_FLOAT}, {"seed", ONNX_INT}),
     check_inference_mode},
    {NULL},
};

const struct onnx_operator *const onnx_identity = &onnx_control_operators[0];
const struct onnx_operator *const onnx_if = &onnx_control_operators[1];
const struct onnx_operator *const onnx_merge =
    &(const struct onnx_operator){"If", IN(BOOLS, DATA, DATA), OUT(DATA), ANY_DTYPE, lower_merge};
