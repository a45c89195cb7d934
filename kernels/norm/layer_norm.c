/* layer_norm and rms_norm. */
#include "kernels/geometry/axes.h"
#include "kernels/norm/moments.h"

struct layer_norm {
    struct normalization normalization;
    td_tensor x, weight, bias;
    int64_t axis;
};

#define X_ARG TENSOR_ARG(struct layer_norm, x, "the values", .strided = true)
#define WEIGHT_ARG \
    ARG(struct layer_norm, weight, ARG_TENSOR, "a factor, shaped as the normalised axes", OPTIONAL)
#define AXIS_ARG                                                                                 \
    ARG(struct layer_norm, axis, ARG_INTEGER, "the first normalised axis; all after it are too", \
        .fallback = -1, .least = ANY_INTEGER)
#define EPS_ARG                                                                                \
    ARG_IN(struct layer_norm, normalization, eps, ARG_FLOAT, "is added under the square root", \
           .fallback = 1e-5, .finite = true)

static const arg_spec layer_norm_args[] = {
    X_ARG,
    WEIGHT_ARG,
    ARG(struct layer_norm, bias, ARG_TENSOR, "is added last, and shaped as weight", OPTIONAL),
    AXIS_ARG,
    EPS_ARG,
};

static const arg_spec rms_norm_args[] = {X_ARG, WEIGHT_ARG, AXIS_ARG, EPS_ARG};

static void map_layer(const void *state, struct line_block *block) {
    const struct layer_norm *op = state;
    const void *const *inputs = block->work->inputs;
    block->weight = op->weight.dtype ? (const element *)inputs[1] + block->first_step : NULL;
    block->bias = op->bias.dtype ? (const element *)inputs[2] + block->first_step : NULL;
    standardise(block, op->normalization.eps);
    map_affine(block);
}

static bool plan_layer(struct layer_norm *op, op_plan *plan, block_function *summarise,
                       td_error *error) {
    if (!resolve_axis("axis", &op->x, &op->axis, error) || !check_eps(op->normalization.eps, error))
        return false;
    td_tensor layer = {.rank = op->x.rank - (int)op->axis};
    memcpy(layer.shape, op->x.shape + op->axis, (size_t)layer.rank * sizeof *layer.shape);
    if ((op->weight.dtype && !require_shape("weight", &op->weight, &layer, error)) ||
        (op->bias.dtype && !require_shape("bias", &op->bias, &layer, error)))
        return false;
    plan_same_shape(plan, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return true;
    op->normalization.lines = plan_lines(plan, (int)op->axis, op->x.rank);
    op->normalization.kernel = (line_kernel){summarise, map_layer, merge_moments, 2};
    plan_reduced_layout(plan, 0, true);
    plan_normalization(FIRST_MEMBER(op, normalization), plan);
    plan->flops = 8 * (double)td_tensor_count(&op->x);
    return true;
}

static bool plan_layer_norm(void *state, op_plan *plan, td_error *error) {
    return plan_layer(state, plan, measure_moments, error);
}

static bool plan_rms_norm(void *state, op_plan *plan, td_error *error) {
    return plan_layer(state, plan, measure_squares, error);
}

DEFINE_OPERATOR(layer_norm, struct layer_norm, layer_norm_args, plan_layer_norm,
                "(x - mean) / sqrt(variance + eps) * weight + bias, over the last axes.");
DEFINE_OPERATOR(rms_norm, struct layer_norm, rms_norm_args, plan_rms_norm,
                "x / sqrt(mean of squares + eps) * weight, over the last axes.");
