/* In NCHW a group is one contiguous row. In NHWC each channel is summarised as a column of its own,
 * and a phase then merges the summaries of each group. */
#include "kernels/norm/moments.h"

struct group_norm {
    struct normalization normalization;
    td_tensor x;
    int64_t groups;
    td_tensor weight, bias;
    int64_t group_channels, pixels;
};

static const arg_spec group_norm_args[] = {
    TENSOR_ARG(struct group_norm, x, "the values, [N, C, ...]", .least_rank = 2, .strided = true),
    ARG(struct group_norm, groups, ARG_INTEGER, "of consecutive channels; C gives instance norm",
        REQUIRED, .least = 1),
    ARG(struct group_norm, weight, ARG_TENSOR, "a factor for each channel, [C]", OPTIONAL),
    ARG(struct group_norm, bias, ARG_TENSOR, "is added last, [C]", OPTIONAL),
    ARG_IN(struct group_norm, normalization, eps, ARG_FLOAT, "is added under the square root",
           .fallback = 1e-5, .finite = true),
};

/* Beyond these, NHWC is copied to NCHW: the summaries would outweigh the pixels, or one group's
 * would take too long to merge. */
enum { MIN_COLUMN_PIXELS = 16, MAX_MERGED_CHANNELS = 1 << 15 };

/* A channel's weight and bias are folded into a line's scale and shift. */
ALWAYS_INLINE pass_operands with_channels(pass_operands in, vec weight, vec bias) {
    in.shift = vec_fma(in.shift, weight, bias);
    in.scale *= weight;
    return in;
}

ALWAYS_INLINE vec scale_and_shift(pass_operands in) {
    return vec_fma(in.x - in.pivot, in.scale, in.shift);
}

static void map_group_row(const struct group_norm *op, const struct line_block *block,
                          int64_t row) {
    const element *weight = block->work->inputs[1], *bias = block->work->inputs[2];
    int64_t channel = (block->first_line + row) % op->groups * op->group_channels +
                      block->first_step / op->pixels;
    int64_t left = op->pixels - block->first_step % op->pixels;
    for (int64_t i = 0; i < block->length; i += left, left = op->pixels, channel++) {
        pass_operands operands =
            with_channels(row_operands(block, row), vec_splat(weight ? weight[channel] : 1),
                          vec_splat(bias ? bias[channel] : 0));
        map_row(scale_and_shift, operands, block->x + block->row_offsets[row] + i,
                block->y + row * block->y_stride + i, smaller(left, block->length - i));
    }
}

static void map_groups(const void *state, struct line_block *block) {
    const struct group_norm *op = state;
    standardise(block, op->normalization.eps);
    for (int64_t row = 0; row < block->lines; row++)
        map_group_row(op, block, row);
}

static void map_channels(const void *state, struct line_block *block) {
    const struct group_norm *op = state;
    const element *weight = block->work->inputs[1], *bias = block->work->inputs[2];
    int64_t first = block->first_line % op->x.shape[1];
    standardise(block, op->normalization.eps);
    for (int64_t i = 0; i < block->lines; i += LANES) {
        int64_t count = block->lines - i;
        pass_operands operands =
            with_channels(column_operands(block, i),
                          weight ? vec_load_up_to(weight + first + i, count) : vec_splat(1),
                          bias ? vec_load_up_to(bias + first + i, count) : vec_splat(0));
        vec_store(block->stats->scale + i, operands.scale);
        vec_store(block->stats->shift + i, operands.shift);
    }
    map_affine(block);
}

/* Gives each channel the summary of its group. */
static void merge_groups(const void *state, const struct work *work) {
    int64_t channels = ((const struct group_norm *)state)->group_channels;
    for (int64_t group = work->first; group < work->last; group++) {
        line_summary *summaries = (line_summary *)work->workspace + group * channels;
        for (int64_t i = 1; i < channels; i++)
            summaries[0] = merge_moments(summaries[0], summaries[i]);
        for (int64_t i = 1; i < channels; i++)
            summaries[i] = summaries[0];
    }
}

static bool plan_channels_last(struct group_norm *op, op_plan *plan) {
    struct normalization *normalization = FIRST_MEMBER(op, normalization);
    struct lines *lines = &normalization->lines;
    int order[TD_MAX_RANK];
    input_axis_order(plan, order);
    if (order[0] != 0 || op->pixels < MIN_COLUMN_PIXELS ||
        op->group_channels > MAX_MERGED_CHANNELS || !find_lines(plan, 2, op->x.rank, lines) ||
        lines->inner == 1)
        return false;
    normalization->kernel = (line_kernel){measure_moments, map_channels, merge_moments, 2};
    plan_reduced_layout(plan, 0, true);
    plan_summaries(normalization, plan);
    if (op->group_channels > 1)
        plan_phase(plan, merge_groups, op->x.shape[0] * op->groups,
                   15 * (double)op->group_channels);
    return true;
}

static void plan_row_major(struct group_norm *op, op_plan *plan) {
    int64_t length = op->group_channels * op->pixels, rows = op->x.shape[0] * op->groups;
    plan->inputs[0] = view_row_major(&op->x);
    op->normalization.lines = (struct lines){iterator_start(), rows, length, 1, 1};
    iterator_extend(&op->normalization.lines.outer, (iterator_axis){rows, {length}});
    double vector_ns = (double)(2 + 3 * divide_up(LANES, op->pixels));
    op->normalization.kernel =
        (line_kernel){measure_moments, map_groups, merge_moments, vector_ns, .needs_rows = true};
}

static bool plan_group_norm(void *state, op_plan *plan, td_error *error) {
    struct group_norm *op = state;
    td_tensor channels = {.rank = 1, .shape = {op->x.shape[1]}};
    if (op->x.shape[1] % op->groups != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "groups: %" PRId64 " does not divide the %" PRId64 " channels", op->groups,
                       op->x.shape[1]);
    if (!check_eps(op->normalization.eps, error) ||
        (op->weight.dtype && !require_shape("weight", &op->weight, &channels, error)) ||
        (op->bias.dtype && !require_shape("bias", &op->bias, &channels, error)))
        return false;
    plan_same_shape(plan, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return true;
    op->group_channels = op->x.shape[1] / op->groups;
    op->pixels = td_axes_count(&op->x, 2, op->x.rank);
    if (!plan_channels_last(op, plan))
        plan_row_major(op, plan);
    plan_normalization(FIRST_MEMBER(op, normalization), plan);
    plan->flops = 7 * (double)td_tensor_count(&op->x);
    return true;
}

DEFINE_OPERATOR(group_norm, struct group_norm, group_norm_args, plan_group_norm,
                "(x - mean) / sqrt(variance + eps) * weight + bias, over each group of channels.");
