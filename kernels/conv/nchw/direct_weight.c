/* The weight's gradient, for any shape: the patches times the transposed `grad`, summed over the
 * positions. That gives the gradient's transpose, but it is the smallest of the three matrices. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/pack_patches.h"
#include "kernels/simd/runs.h"

enum {
    MAX_OUTPUTS = NC,
    WEIGHTS_AT_ONCE = 8 * MR,
    PATCH_SCRATCH = 2 * WEIGHTS_AT_ONCE * KC,
    GRAD_SCRATCH = 2 * KC * MAX_OUTPUTS,
};
_Static_assert((PATCH_SCRATCH + GRAD_SCRATCH + MAX_DIRECT_WEIGHTS * (MAX_OUTPUTS + LINE_ELEMENTS)) *
                       ELEMENT_BYTES <=
                   SCRATCH_BYTES,
               "A, B and the sums fit");

/* Packs a row for each position, which holds the output channels from `first_channel` on. */
static gemm_b pack_gradient(const conv_shape *shape, const element *grad, int64_t first_channel,
                            int64_t channels, range positions, element *to) {
    int64_t plane = window_position_count(&shape->window), row_stride = odd_stride(channels);
    if (channels % LANES != 0)
        fill_run(to, 0, length_of(positions) * row_stride);
    for (int64_t at = positions.first; at < positions.last;) {
        int64_t channel = at / plane * shape->groups * shape->out_channels + first_channel;
        const element *from = grad + channel * plane + at % plane;
        matrix image = {from, smaller(plane - at % plane, positions.last - at), channels, 1, plane};
        copy_matrix(to + (at - positions.first) * row_stride, row_stride, &image);
        at += image.rows;
    }
    return (gemm_b){to, row_stride, NR};
}

static void run_group(const struct convolution *conv, const struct work_item *item, int64_t group) {
    const conv_shape *shape = &conv->shape;
    range weights = item->box.columns;
    patch_source source = patch_source_at(item->inputs[NCHW_IMAGES], shape, 0, group);
    int64_t channel = group * shape->out_channels + item->box.channels.first;
    int64_t channels = length_of(item->box.channels);
    element *patches = item->scratch, *grad = patches + PATCH_SCRATCH, *sums = grad + GRAD_SCRATCH;

    struct epilogue epilogue = bias_epilogue(NULL);
    struct gemm block = {.n = round_up(channels, LANES), .c_stride = odd_stride(channels)};
    int64_t kc = even_block_size(length_of(item->k), KC);
    range positions = {0, item->k.first};
    do {
        positions = next_block(positions, kc, item->k);
        block.k = length_of(positions);
        block.a = (gemm_a){patches, odd_stride(block.k), 1};
        block.b = pack_gradient(shape, item->inputs[NCHW_GRAD], channel, channels, positions, grad);
        block.epilogue = positions.last == item->k.last ? &epilogue : NULL;
        for (int64_t first = weights.first; first < weights.last; first += WEIGHTS_AT_ONCE) {
            block.m = smaller(weights.last - first, WEIGHTS_AT_ONCE);
            block.c = sums + (first - weights.first) * block.c_stride;
            pack_patches(patches, &source, (range){first, first + block.m}, positions);
            gemm(&block);
        }
        block.accumulate = true;
    } while (positions.last < item->k.last);

    element *output = item->output + (group - item->box.groups.first) * item->strides.groups;
    copy_matrix(output, item->strides.channels,
                &(matrix){sums, channels, length_of(weights), 1, block.c_stride});
}

void run_direct_weight(const void *state, const struct work_item *item) {
    for (int64_t group = item->box.groups.first; group < item->box.groups.last; group++)
        run_group(state, item, group);
}

static double direct_weight_ns(const void *state, const extents *size, int64_t k) {
    const window_axis *across = &((const struct convolution *)state)->shape.window.across;
    int64_t columns = clamp(k, 1, across->count);
    double patches = patches_ns(across->stride, (double)k / (double)columns, columns);
    double transposed = (double)(k + size->columns) * (double)divide_up(size->channels, LANES);
    return (double)size->groups * (gemm_ns(size->columns, size->channels, k) +
                                   (double)size->columns * patches + transposed * PACK_VECTOR_NS);
}

void plan_direct_weight(struct convolution *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    int64_t weights = shape->in_channels * window_tap_count(&shape->window);
    partition_spec grid = {
        .shape = {{1, shape->groups, shape->out_channels, 1, weights}},
        .max = {.channels = MAX_OUTPUTS, .columns = MAX_DIRECT_WEIGHTS},
        .align = {.channels = NR, .columns = MR},
        .k = shape->images * window_position_count(&shape->window),
        .cost = direct_weight_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_direct_weight);
}
