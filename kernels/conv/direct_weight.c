/* The weight's gradient, for any shape: the patches times the transposed `grad`, summed over the
 * positions. That gives the gradient's transpose, but it is the smallest of the three matrices. */
#include "kernels/conv/pack_patches.h"
#include "kernels/simd/runs.h"

enum {
    MOST_OUTPUTS = BLOCK_COLUMNS,
    MOST_TERMS = 128 * STRIP_ROWS,
    TERMS_AT_ONCE = 8 * STRIP_ROWS,
    PATCH_SCRATCH = 2 * TERMS_AT_ONCE * BLOCK_DEPTH,
    GRAD_SCRATCH = 2 * BLOCK_DEPTH * MOST_OUTPUTS,
};
_Static_assert((PATCH_SCRATCH + GRAD_SCRATCH + MOST_TERMS * (MOST_OUTPUTS + LINE_ELEMENTS)) *
                       ELEMENT_BYTES <=
                   SCRATCH_BYTES,
               "both factors and the sums fit");

/* Packs a row for each position, which holds the output channels from `first_channel` on. */
static right_factor pack_gradient(const convolution *work, int64_t first_channel, int64_t channels,
                                  range positions, element *to) {
    const layer *shape = &work->shape;
    int64_t plane = window_position_count(&shape->window), pitch = odd_pitch(channels);
    if (channels % LANES != 0)
        fill_run(to, 0, length_of(positions) * pitch);
    for (int64_t at = positions.first; at < positions.last;) {
        int64_t channel = at / plane * shape->groups * shape->outputs + first_channel;
        const element *from = (const element *)work->grad->data + channel * plane + at % plane;
        matrix image = {from, smaller(plane - at % plane, positions.last - at), channels, 1, plane};
        copy_matrix(to + (at - positions.first) * pitch, pitch, &image);
        at += image.rows;
    }
    return (right_factor){to, pitch, PANEL_COLUMNS};
}

static void run_group(const convolution *work, const struct work_item *item, int64_t group) {
    const layer *shape = &work->shape;
    range terms = item->box.columns;
    int64_t group_step = shape->inputs * window_cell_count(&shape->window);
    patch_source source = {work->x, group * group_step, shape->groups * group_step, shape->window};
    int64_t channel = group * shape->outputs + item->box.channels.first;
    int64_t channels = length_of(item->box.channels);
    element *patches = item->scratch, *grad = patches + PATCH_SCRATCH, *sums = grad + GRAD_SCRATCH;

    product block = {.columns = round_up(channels, LANES), .sums_step = odd_pitch(channels)};
    int64_t step = even_block_size(length_of(item->k), BLOCK_DEPTH);
    range positions = {0, item->k.first};
    do {
        positions = next_block(positions, step, item->k);
        block.depth = length_of(positions);
        block.left = (left_factor){patches, patch_pitch(block.depth), 1};
        block.right = pack_gradient(work, channel, channels, positions, grad);
        block.rectify = false;
        for (int64_t first = terms.first; first < terms.last; first += TERMS_AT_ONCE) {
            block.rows = smaller(terms.last - first, TERMS_AT_ONCE);
            block.sums = sums + (first - terms.first) * block.sums_step;
            pack_patches(patches, &source, (range){first, first + block.rows}, positions);
            multiply(&block);
        }
        block.adds = true;
    } while (positions.last < item->k.last);

    element *output = item->output + (group - item->box.groups.first) * item->strides.groups;
    copy_matrix(output, item->strides.channels,
                &(matrix){sums, channels, length_of(terms), 1, block.sums_step});
}

static void run_direct_weight(const void *state, const struct work_item *item) {
    for (int64_t group = item->box.groups.first; group < item->box.groups.last; group++)
        run_group(state, item, group);
}

static double direct_weight_ns(const void *state, const extents *size, int64_t depth) {
    const window_axis *across = &((const convolution *)state)->shape.window.across;
    int64_t columns = clamp(depth, 1, across->count);
    double patches = patches_ns(across->stride, (double)depth / (double)columns, columns);
    double transposed = (double)(depth + size->columns) * (double)divide_up(size->channels, LANES);
    return (double)size->groups * (multiply_ns(size->columns, size->channels, depth) +
                                   (double)size->columns * patches + transposed * PACK_VECTOR_NS);
}

void plan_direct_weight(convolution *work, op_plan *plan) {
    const layer *shape = &work->shape;
    int64_t terms = shape->inputs * window_tap_count(&shape->window);
    partition_spec grid = {
        .shape = {{1, shape->groups, shape->outputs, 1, terms}},
        .max = {.channels = MOST_OUTPUTS, .columns = MOST_TERMS},
        .align = {.channels = PANEL_COLUMNS, .columns = STRIP_ROWS},
        .k = shape->images * window_position_count(&shape->window),
        .cost = direct_weight_ns,
    };
    plan_split_k(&work->split_k, plan, &grid, (split_k_spec){.run = run_direct_weight});
}
