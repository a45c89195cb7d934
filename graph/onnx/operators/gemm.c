/* Matrix products. A constant float32 matrix on the right is packed at the load. */
#include "graph/onnx/operators/gemm.h"

#include "graph/onnx/operators/packing.h"
#include "graph/onnx/operators/table.h"

static struct value *pack_matrix(struct graph *graph, const weight_form *form, pair transposed) {
    int64_t columns = form->weight->tensor.shape[!transposed.height];
    return emit_op(graph, OP_pack_matrix,
                   ARGS(WITH_VALUE("b", form->weight),
                        WITH_BOOL("transpose", transposed.height != 0),
                        WITH_VALUE("scales", emit_column_scales(graph, form, columns)),
                        WITH_PACKING(form->packing)));
}

bool prepare_product(struct onnx_call *call) {
    const struct value *b = call->inputs[1];
    if (!b || b->tensor.dtype != TD_FLOAT32 || b->tensor.rank != 2 ||
        td_tensor_count(&b->tensor) == 0)
        return false;
    bool transposed = call_integer(call, "transB", 0) != 0;
    return call_pack(call, pack_matrix, (pair){transposed}, b->tensor.shape[!transposed],
                     !transposed);
}

static struct value *emit_transpose(struct graph *graph, struct value *x) {
    int rank = x->tensor.rank;
    integers axes = axes_between(0, rank);
    axes.items[rank - 2] = rank - 1;
    axes.items[rank - 1] = rank - 2;
    return emit_permute(graph, x, axes);
}

/* The matrix kernels take floats alone, which would round large integers. */
static struct value *emit_integer_product(struct onnx_call *call, struct value *a,
                                          struct value *b) {
    struct graph *graph = call->graph;
    if (!a || !b || !call_allows_rank(call, (size_t)larger(a->tensor.rank, b->tensor.rank) + 1))
        return NULL;
    integers rows = lengths_of(&a->tensor), columns = lengths_of(&b->tensor);
    rows.items[rows.count++] = 1;
    int64_t *last = &columns.items[columns.count++];
    last[0] = last[-1];
    last[-1] = last[-2];
    last[-2] = 1;
    struct value *products =
        emit_binary(graph, OP_mul, emit_reshape(graph, a, rows), emit_reshape(graph, b, columns));
    return emit_reduce(graph, OP_sum, products, LIST_OF(-2), false);
}

struct value *emit_product(struct onnx_call *call, struct value *a, bool transposed,
                           struct value *bias) {
    struct graph *graph = call->graph;
    if (!a)
        return NULL;
    struct value *b = call->inputs[1], *y;
    const td_tensor *left = &a->tensor, *right = call_weight(call);
    int k_axis = right->rank - (transposed || right->rank == 1 ? 1 : 2);
    if (left->rank == 0 || right->rank == 0 || left->shape[left->rank - 1] != right->shape[k_axis])
        return call_invalid(call, "cannot multiply %s by %s%s", td_shape_phrase(left).string,
                            transposed ? "the transpose of " : "", td_shape_phrase(right).string);
    if (left->rank == 1)
        a = emit_reshape(graph, a, LIST_OF(1, left->shape[0]));
    if (right->rank == 1)
        b = emit_reshape(graph, b, LIST_OF(right->shape[0], 1));
    if (call->node->unpacked)
        y = emit_op(graph, OP_linear,
                    ARGS(WITH_VALUE("x", a), WITH_VALUE("weight", b),
                         WITH_INTEGER("columns", right->shape[!transposed]),
                         WITH_PACKING(call->node->packing),
                         WITH_VALUE("quantization", call_quantization(call)),
                         WITH_VALUE("bias", bias)));
    else if (DTYPE_BIT(left->dtype) & FLOAT_DTYPES)
        y = emit_op(graph, OP_matmul,
                    ARGS(WITH_VALUE("a", a), WITH_VALUE("b", b),
                         WITH_BOOL("transpose_b", transposed), WITH_VALUE("bias", bias)));
    else
        y = emit_integer_product(call, a, transposed ? emit_transpose(graph, b) : b);
    if (!y)
        return NULL;
    integers shape = lengths_of(&y->tensor);
    if (left->rank == 1)
        shape.items[shape.count - 2] = shape.items[shape.count - 1];
    shape.count -= (left->rank == 1) + (right->rank == 1);
    return emit_reshape(graph, y, shape);
}

static struct value *lower_matmul(struct onnx_call *call) {
    return emit_product(call, call->inputs[0], false, NULL);
}

/* Integers are scaled as float64, and the sum is truncated. */
static struct value *emit_scaled(struct graph *graph, struct value *x, double factor,
                                 td_dtype dtype) {
    x = emit_cast(graph, x, dtype);
    return factor == 1 ? x : emit_binary(graph, OP_mul, x, emit_scalar(graph, dtype, factor));
}

static struct value *lower_gemm(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *a = call->inputs[0], *c = call->inputs[2];
    const td_tensor *b = call_weight(call);
    if (b->rank != 2)
        return call_invalid(call, "B: expected a matrix, got %s", td_shape_phrase(b).string);
    if (call_integer(call, "transA", 0) && a->tensor.rank >= 2)
        a = emit_transpose(graph, a);
    bool transposed = call_integer(call, "transB", 0) != 0;
    bool is_float = DTYPE_BIT(b->dtype) & FLOAT_DTYPES;
    double alpha = call_number(call, "alpha", 1), beta = call_number(call, "beta", 1);
    td_dtype dtype = is_float || (alpha == 1 && beta == 1) ? b->dtype : TD_FLOAT64;
    c = c && beta != 0 ? emit_scaled(graph, c, beta, dtype) : NULL;

    /* A variable of one row is no bias in a batch, and a sample must have the same bits there. */
    int64_t columns = b->shape[!transposed];
    if (c && is_float && alpha == 1 && c->tensor.rank > 0 && (c->constant || c->tensor.rank == 1) &&
        c->tensor.shape[c->tensor.rank - 1] == columns && td_tensor_count(&c->tensor) == columns)
        return emit_product(call, a, transposed, emit_reshape(graph, c, LIST_OF(columns)));
    struct value *y = emit_scaled(graph, emit_product(call, a, transposed, NULL), alpha, dtype);
    struct value *sum = y && c ? emit_binary(graph, OP_add, y, c) : y;
    if (sum && y && c && !td_same_shape(&sum->tensor, &y->tensor))
        return call_invalid(call, "C, %s, does not broadcast to %s",
                            td_shape_phrase(&c->tensor).string, td_shape_phrase(&y->tensor).string);
    return emit_cast(graph, sum, b->dtype);
}

/* With transBatch, the first axis of a stack of matrices is that of their rows. */
static struct value *emit_rows_moved(struct onnx_call *call, size_t index, const char *name) {
    struct value *x = call->inputs[index];
    bool moves = call_integer(call, name, 0) && x->tensor.rank > 2;
    return moves ? emit_move_axis(call->graph, x, 0, x->tensor.rank - 2) : x;
}

static struct value *lower_fused_matmul(struct onnx_call *call) {
    struct value *a = emit_rows_moved(call, 0, "transBatchA");
    if (!(call->inputs[1] = emit_rows_moved(call, 1, "transBatchB")) || !a)
        return NULL;
    if (call_integer(call, "transA", 0) && a->tensor.rank >= 2)
        a = emit_transpose(call->graph, a);
    bool transposed = call_integer(call, "transB", 0) && call_weight(call)->rank >= 2;
    return emit_scaled(call->graph, emit_product(call, a, transposed, NULL),
                       call_number(call, "alpha", 1), call->node->dtype);
}

const struct onnx_operator onnx_gemm_operators[] = {
    {"MatMul", IN(DATA, DATA, QUANTIZATION), OUT(DATA), NUMBER_DTYPES, lower_matmul,
     .prepare = prepare_product},
    {"Gemm", IN(DATA, DATA, DATA | MAYBE, QUANTIZATION), OUT(DATA), NUMBER_DTYPES, lower_gemm,
     .attributes = ATTRIBUTES({"alpha", ONNX_FLOAT}, {"beta", ONNX_FLOAT}, {"transA", ONNX_INT},
                              {"transB", ONNX_INT}),
     prepare_product},
    {MICROSOFT "FusedMatMul", IN(DATA, DATA, QUANTIZATION), OUT(DATA), FLOAT_DTYPES,
     lower_fused_matmul,
     .attributes = ATTRIBUTES({"alpha", ONNX_FLOAT}, {"transA", ONNX_INT}, {"transB", ONNX_INT},
                              {"transBatchA", ONNX_INT}, {"transBatchB", ONNX_INT}),
     prepare_product},
    {NULL},
};
