/* softmax and log_softmax. */
#include "kernels/geometry/axes.h"
#include "kernels/simd/log.h"
#include "kernels/softmax/exponentials.h"

struct softmax {
    struct normalization normalization;
    td_tensor x;
    int64_t axis;
    bool takes_log;
};

static const arg_spec softmax_args[] = {
    TENSOR_ARG(struct softmax, x, "the logits; minus infinity has no probability", .strided = true),
    ARG(struct softmax, axis, ARG_INTEGER, "the axis along which the probabilities add up to 1",
        .fallback = -1, .least = ANY_INTEGER),
};

static void sum_exponentials(const void *state, struct line_block *block) {
    const struct softmax *op = state;
    find_maxima(block);
    reduce_lines(block, exponential, vec_plus, 0, PASS_PREFETCHES,
                 !op->takes_log && !op->normalization.has_summaries, block->stats->sum);
}

static void map_softmax(const void *state, struct line_block *block) {
    for (int64_t i = 0; i < block->lines; i += LANES)
        vec_store(block->stats->scale + i, vec_load(block->stats->sum + i));
    divide_exponentials(state, block);
}

ALWAYS_INLINE vec log_probability(pass_operands in) {
    return in.x - in.pivot - in.shift;
}

static void map_log_softmax(const void *state, struct line_block *block) {
    (void)state;
    for (int64_t i = 0; i < block->lines; i += LANES)
        vec_store(block->stats->shift + i, vec_log(vec_load(block->stats->sum + i)));
    map_lines(block, log_probability);
}

static bool plan_softmax(void *state, op_plan *plan, td_error *error) {
    struct softmax *op = state;
    if (!resolve_axis("axis", &op->x, &op->axis, error))
        return false;
    plan_same_shape(plan, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return true;
    op->normalization.lines = plan_lines(plan, (int)op->axis, (int)op->axis + 1);
    op->normalization.kernel =
        (line_kernel){sum_exponentials, op->takes_log ? map_log_softmax : map_softmax,
                      merge_exponentials, SOFTMAX_VECTOR_NS};
    plan_reduced_layout(plan, 0, true);
    plan_normalization(FIRST_MEMBER(op, normalization), plan);
    plan->flops = 5 * (double)td_tensor_count(&op->x);
    return true;
}

static bool plan_log_softmax(void *state, op_plan *plan, td_error *error) {
    ((struct softmax *)state)->takes_log = true;
    return plan_softmax(state, plan, error);
}

DEFINE_OPERATOR(softmax, struct softmax, softmax_args, plan_softmax,
                "exp(x), divided by its sum along an axis. Large values do not overflow.");
DEFINE_OPERATOR(log_softmax, struct softmax, softmax_args, plan_log_softmax,
                "The logarithm of softmax, which stays finite where that would be 0.");
