/* An item is a box of the result: some channels, rows and columns. Tiles will not do, since in the
 * layout `rows` a few rows of many channels come from the same cache lines. */
#include "kernels/operator.h"
#include "kernels/partition/split_k.h"
#include "kernels/patches/patch_sums.h"

enum { ITEM_NS = 200000, MAX_SPLIT_GRIDS = 1 << 14 };

struct col2im {
    struct split_k split_k;
    struct patch_sums sums;
    pair size;
    window_args shape;
    int layout;
};

static const arg_spec col2im_args[] = {
    ARG_IN(struct col2im, sums, cols, ARG_TENSOR, "matrices of patches, as im2col gives them",
           REQUIRED, .least_rank = 2),
    ARG(struct col2im, size, ARG_PAIR, "the height and width of the images", REQUIRED),
    KERNEL_ARG(struct col2im),
    STRIDE_ARG(struct col2im),
    PADS_ARG(struct col2im),
    DILATION_ARG(struct col2im),
    LAYOUT_ARG(struct col2im),
};

static void run_box(const void *state, const struct work_item *item) {
    const struct col2im *op = state;
    const box *outputs = &item->box;
    struct image_part part = {
        .cols = item->inputs[0],
        .image = outputs->images.first,
        .channel = outputs->channels.first,
        .row = outputs->rows.first,
        .column = outputs->columns.first,
        .size = {length_of(outputs->channels), length_of(outputs->rows),
                 length_of(outputs->columns)},
        .grids = item->k,
    };
    block_target to = {item->output, item->strides.channels, item->strides.rows};
    sum_patches(&op->sums, &part, to, item->scratch);
}

static double box_ns(const void *state, const extents *size, int64_t k) {
    const struct col2im *op = state;
    double skipped = (double)larger(op->sums.max_addends - k, 0);
    return 100 +
           (double)extents_volume(size) * (op->sums.element_ns - skipped * op->sums.addend_ns);
}

/* The layout `columns` goes over a box once for each tap, so the part that a tap touches should
 * stay in the first-level cache. */
static int64_t box_elements(const struct col2im *op) {
    enum { MAX_ELEMENTS = ACCUMULATOR_ELEMENTS / 4 };
    const struct patch_sums *sums = &op->sums;
    int64_t max = MAX_ELEMENTS;
    if (sums->matrix.layout == LAYOUT_COLUMNS)
        max = smaller(
            max, capped_product(2 * (int64_t)BAND_ELEMENTS, sums->matrix.taps / sums->max_addends));
    return clamp((int64_t)(ITEM_NS / sums->element_ns), 1, max);
}

/* A deep box is for the layout `rows`. Any other is consecutive in the result, as streaming
 * needs. */
static extent choose_box(const struct col2im *op, bool deep) {
    enum { DEEP_PLANES = 32, DEEP_ROWS = 16 };
    int64_t max = box_elements(op), channels = op->sums.channels;
    extent size = {deep ? clamp(max / DEEP_ROWS, 1, smaller(channels, DEEP_PLANES)) : 1, 1};
    int64_t rows = deep ? smaller(op->size.height, DEEP_ROWS) : 1;
    size.columns = clamp(max / (size.planes * rows), 1, op->size.width);
    while (accumulator_for(size, op->sums.spacing, NULL).count > ACCUMULATOR_ELEMENTS)
        size.columns /= 2;
    if (size.columns < op->size.width && !deep)
        return size;
    int64_t row = accumulator_for(size, op->sums.spacing, NULL).row_stride;
    size.rows = clamp(max / (size.planes * row), 1, op->size.height);
    if (size.rows == op->size.height)
        size.planes = clamp(max / (size.rows * row), size.planes, channels);
    return size;
}

/* The box is chosen for the cache, so the partitioner only evens it out. K runs over the grids,
 * and is split only if one element has too many addends for an item. */
static void plan_boxes(struct col2im *op, op_plan *plan) {
    extent max = choose_box(op, op->sums.matrix.layout == LAYOUT_ROWS && !plan->streamed);
    int64_t images = td_axes_count(&op->sums.cols, 0, op->sums.cols.rank - 2);
    int64_t grids = op->sums.matrix.grids.down.kernel * op->sums.matrix.grids.across.kernel;
    partition_spec grid = {
        .shape = {{images, 1, op->sums.channels, op->size.height, op->size.width}},
        .max = {{1, 1, max.planes, max.rows, max.columns}},
        .k = grids,
        .splits = op->sums.max_addends > MAX_SPLIT_GRIDS ? divide_up(grids, MAX_SPLIT_GRIDS) : 1,
        .cost = box_ns,
        .min_item_ns = ITEM_NS,
    };
    plan_split_k(FIRST_MEMBER(op, split_k), plan, &grid, (split_k_spec){run_box});
}

static bool plan_col2im(void *state, op_plan *plan, td_error *error) {
    struct col2im *op = state;
    struct patches *matrix = &op->sums.matrix;
    if (!patches_fit(&op->shape, op->size, (patch_layout)op->layout, matrix, error))
        return false;
    pair given = plane_size(&op->sums.cols);
    bool rows = op->layout == LAYOUT_ROWS;
    int64_t windows = rows ? given.height : given.width, patch = rows ? given.width : given.height;
    if (windows != matrix->windows || patch % matrix->taps != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "cols: expected %" PRId64
                       " %s, one for each window, of a multiple of %" PRId64
                       " elements; got the shape %s",
                       matrix->windows, patch_layout_names[op->layout], matrix->taps,
                       td_shape_phrase(&op->sums.cols).string);
    op->sums.channels = patch / matrix->taps;
    integers axes = {3, {op->sums.channels, op->size.height, op->size.width}};
    if (!plan_shape(plan, &op->sums.cols, op->sums.cols.rank - 2, axes, error))
        return false;
    if (td_tensor_count(&plan->results[0]) == 0)
        return true;
    prepare_patch_sums(&op->sums);
    plan_boxes(op, plan);
    return true;
}

DEFINE_OPERATOR(
    col2im, struct col2im, col2im_args, plan_col2im,
    "The gradient of im2col: every patch added back onto the elements under its window.");
