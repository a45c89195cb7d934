/* Between floats and the bytes of a quantised model. A byte stands for (byte - zero_point) * scale.
 */
#include "kernels/simd/quantize.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/operator.h"
#include "kernels/simd/bytes.h"

typedef struct {
    struct elementwise elementwise;
    td_tensor x, b;
    double scale, zero_point;
    double a_factor, b_factor, shift;
} quantized_op;

static const arg_spec quantize_args[] = {
    TENSOR_ARG(quantized_op, x, "the values", .strided = true),
    ARG(quantized_op, scale, ARG_FLOAT, "the size of a step", REQUIRED, .finite = true),
    ARG(quantized_op, zero_point, ARG_FLOAT, "the byte that stands for 0", .finite = true),
};

/* Runs the statement that follows for each vector of a block. `left` counts its lanes and those
 * after it in the row, or is a constant for a whole vector. */
#define FOR_EACH_PLACE(block, ...)                                                     \
    for (int64_t row = 0, columns = (block)->columns; row < (block)->rows; row++) {    \
        int64_t column = 0;                                                            \
        for (const int64_t left = LANES; column + LANES <= columns; column += LANES) { \
            __VA_ARGS__;                                                               \
        }                                                                              \
        const int64_t left = columns - column;                                         \
        if (left > 0) {                                                                \
            __VA_ARGS__;                                                               \
        }                                                                              \
    }

#define AT(type, data, stride) ((type *)(data) + row * (stride) + column)

static void quantize_block(const struct block *given) {
    const struct block block = *given; /* a store of bytes may alias anything */
    const quantized_op *op = block.state;
    const block_input x = block.inputs[0];
    for (int64_t row = 0, column = 0; row < block.rows; row++)
        quantize_run(AT(uint8_t, block.output, block.output_stride),
                     AT(const element, x.data, x.row_stride), block.columns, (element)op->scale,
                     (element)op->zero_point);
}

static void dequantize_block(const struct block *given) {
    const struct block block = *given;
    const quantized_op *op = block.state;
    const block_input x = block.inputs[0];
    element scale = (element)op->scale, zero_point = (element)op->zero_point;
    FOR_EACH_PLACE(&block, {
        vec bytes = vec_load_bytes(AT(const uint8_t, x.data, x.row_stride), left);
        vec_store_up_to(AT(element, block.output, block.output_stride),
                        (bytes - zero_point) * scale, left);
    })
}

static void add_block(const struct block *given) {
    const struct block block = *given;
    const quantized_op *op = block.state;
    const block_input a = block.inputs[0], b = block.inputs[1];
    vec a_factor = vec_splat((element)op->a_factor), b_factor = vec_splat((element)op->b_factor);
    vec shift = vec_splat((element)op->shift);
    FOR_EACH_PLACE(&block, {
        vec sum =
            vec_fma(vec_load_bytes(AT(const uint8_t, a.data, a.row_stride), left), a_factor, shift);
        sum = vec_fma(vec_load_bytes(AT(const uint8_t, b.data, b.row_stride), left), b_factor, sum);
        vec_store_bytes(AT(uint8_t, block.output, block.output_stride), sum, left);
    })
}

static bool plan_loop(quantized_op *op, op_plan *plan, td_dtype dtype, block_function *loop) {
    plan->results[0].dtype = dtype;
    plan_same_shape(plan, &op->x);
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){{loop, 8}, LANES, .expands_repeats = true});
    return true;
}

static bool plan_quantize(void *state, op_plan *plan, td_error *error) {
    quantized_op *op = state;
    if (!is_byte(op->zero_point))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "zero_point: expected a whole number from 0 to 255");
    return plan_loop(op, plan, TD_UINT8, quantize_block);
}

static bool plan_dequantize(void *state, op_plan *plan, td_error *error) {
    (void)error;
    return plan_loop(state, plan, TD_FLOAT32, dequantize_block);
}

static const arg_spec quantized_add_args[] = {
    {"a", offsetof(quantized_op, x), ARG_TENSOR, "the first bytes", REQUIRED, .strided = true},
    TENSOR_ARG(quantized_op, b, "as many more", .strided = true),
    ARG(quantized_op, a_factor, ARG_FLOAT, "multiplies a", REQUIRED, .finite = true),
    ARG(quantized_op, b_factor, ARG_FLOAT, "multiplies b", REQUIRED, .finite = true),
    ARG(quantized_op, shift, ARG_FLOAT, "is added to both", REQUIRED, .finite = true),
};

static bool plan_quantized_add(void *state, op_plan *plan, td_error *error) {
    quantized_op *op = state;
    return require_shape("b", &op->b, &op->x, error) && plan_loop(op, plan, TD_UINT8, add_block);
}

DEFINE_OPERATOR(quantize, quantized_op, quantize_args, plan_quantize,
                "round(x / scale) + zero_point, as uint8.");
DEFINE_OPERATOR(dequantize, quantized_op, quantize_args, plan_dequantize,
                "(x - zero_point) * scale, as float32.");
DEFINE_OPERATOR(quantized_add, quantized_op, quantized_add_args, plan_quantized_add,
                "a * a_factor + b * b_factor + shift, rounded and clamped to uint8.");
