#include "kernels/gemm/epilogue.h"

#include "kernels/gemm/views.h"
#include "kernels/simd/exp.h"
#include "kernels/simd/quantize.h"

#include <math.h>

static bool require_channels(const char *name, const td_tensor *given, int64_t channels,
                             td_error *error) {
    return !given->dtype || td_tensor_count(given) == channels ||
           td_fail(error, TD_INVALID_ARGUMENT, "%s: expected %" PRId64 " elements, got %s", name,
                   channels, td_shape_phrase(given).string);
}

static view result_layout(const op_plan *plan) {
    view result = view_row_major(&plan->results[0]);
    for (int axis = 0; axis < result.tensor.rank; axis++) {
        if (plan->strides[axis] != 0) {
            memcpy(result.strides, plan->strides, sizeof result.strides);
            break;
        }
    }
    return result;
}

static void plan_residual(struct epilogue_args *args, op_plan *plan, int channel_axis) {
    view *residual = &plan->inputs[args->first_input + EPILOGUE_RESIDUAL],
         result = result_layout(plan);
    int64_t channels = args->residual_stride;
    if (result.strides[channel_axis] != 1 ||
        !has_even_rows(residual, &result, channels, &args->residual_stride))
        memcpy(residual->strides, result.strides, sizeof result.strides);
}

static bool has_post_step(const struct epilogue_args *args) {
    return args->post_scale != 1 || args->post_shift != 0;
}

static bool activates_in_tail(const struct epilogue_args *args) {
    return args->activation != UNARY_none && args->head == HEAD_LINEAR;
}

/* Divides the steps between the head and the tail. */
static void plan_steps(struct epilogue_args *args) {
    bool is_activated = args->activation != UNARY_none;
    if (args->activation == UNARY_relu) {
        args->head = HEAD_RELU;
    } else if (args->activation == UNARY_clip) {
        args->head = HEAD_CLIP;
        args->low = (element)(isnan(args->alpha) ? -INFINITY : args->alpha);
        args->high = (element)(isnan(args->beta) ? INFINITY : args->beta);
    }
    args->residual_last &= args->residual.dtype && (is_activated || has_post_step(args));
    args->has_tail = activates_in_tail(args) || has_post_step(args) || args->residual_last;
}

bool plan_epilogue(struct epilogue_args *args, op_plan *plan, int first_input, int channel_axis,
                   td_error *error) {
    const td_tensor *result = &plan->results[0];
    int64_t channels = result->shape[channel_axis];
    if (!require_channels("bias", &args->bias, channels, error) ||
        !require_channels("scale", &args->scale, channels, error) ||
        (args->residual.dtype && !require_shape("residual", &args->residual, result, error)))
        return false;
    if (!is_byte(args->output_zero_point))
        return td_fail(error, TD_INVALID_ARGUMENT, "output_zero_point: expected a byte");
    if (gives_bytes(args))
        plan->results[0].dtype = TD_UINT8;
    args->first_input = first_input;
    args->residual_stride = channels;
    if (args->residual.dtype)
        plan_residual(args, plan, channel_axis);
    plan_steps(args);
    args->has_quick_silu =
        plan->relaxed_order && args->activation == UNARY_silu && ELEMENT_BYTES == 4;
    return true;
}

/* Half the instructions of the operator. Its relative error grows with -x, to about 5e-6 where the
 * result is under 1e-30. At the upper limit the power is infinite, which gives a zero. */
ALWAYS_INLINE vec quick_silu(vec x) {
    vec exponent = vec_min(vec_splat(128), vec_max(vec_splat(-64), x * (element)-LOG2_E));
    return x / (vec_exp2_normal(exponent) + 1);
}

static void apply_quick_silu(element *block, int64_t stride, int64_t rows, int64_t columns) {
    int64_t rest = columns % LANES, whole = columns - rest;
    for (; rows > 0; rows--, block += stride) {
        for (int64_t column = 0; column < whole; column += LANES)
            vec_store(block + column, quick_silu(vec_load(block + column)));
        if (rest > 0)
            vec_store_first(block + whole, quick_silu(vec_load_first(block + whole, rest)), rest);
    }
}

void epilogue_tail(const struct epilogue *epilogue, element *block, int64_t stride, int64_t rows,
                   int64_t columns) {
    const struct epilogue_args *args = epilogue->args;
    /* As one row, narrow rows fill the vectors, and no load waits for the row above to be stored.
     */
    if (stride == columns && (!args->residual_last || epilogue->residual_stride == columns)) {
        columns *= rows;
        rows = 1;
    }
    if (args->has_quick_silu)
        apply_quick_silu(block, stride, rows, columns);
    else if (activates_in_tail(args))
        activate(&(activation){args->activation, args->alpha, args->beta}, block, stride, rows,
                 columns);
    if (!has_post_step(args) && !args->residual_last)
        return;
    /* Adding -0 changes nothing, not even the sign of a zero. */
    element factor = (element)args->post_scale;
    element addend = (element)(args->post_shift != 0 ? args->post_shift : -0.0);
    const element *residual = args->residual_last ? epilogue->residual : NULL;
    for (int64_t row = 0, residual_stride = epilogue->residual_stride; row < rows; row++) {
        for (int64_t column = 0; column < columns; column += LANES) {
            element *at = block + row * stride + column;
            vec y = vec_load_up_to(at, columns - column) * factor + addend;
            if (residual)
                y += vec_load_up_to(residual + row * residual_stride + column, columns - column);
            vec_store_up_to(at, y, columns - column);
        }
    }
}

void epilogue_apply(const struct epilogue *epilogue, element *block, int64_t stride, int64_t rows,
                    int64_t columns) {
    /* Stores may alias anything, so the compiler would otherwise read these again and again. */
    struct epilogue local = *epilogue;
    for (int64_t row = 0; row < rows; row++) {
        element *at = block + row * stride;
        int64_t column = 0;
        for (; column + LANES <= columns; column += LANES)
            vec_store(at + column,
                      epilogue_vector(&local, row, column, LANES, vec_load(at + column)));
        int64_t rest = columns - column;
        if (rest > 0)
            vec_store_first(
                at + column,
                epilogue_vector(&local, row, column, rest, vec_load_first(at + column, rest)),
                rest);
    }
    if (local.args->has_tail)
        epilogue_tail(epilogue, block, stride, rows, columns);
}
