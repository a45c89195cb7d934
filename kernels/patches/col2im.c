/* An item is a box of the result: some channels, rows and columns. Tiles will not do, since in the
 * layout `rows` a few rows of many channels come from the same cache lines. */
#include "kernels/operator.h"
#include "kernels/patches/patch_sums.h"

struct col2im {
    struct patch_sums sums;
    pair size;
    window_args shape;
    int layout;
    extent box, boxes; /* the size of one, and how many an image has */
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

static struct image_part box_at(const struct col2im *op, int64_t item) {
    struct image_part at = {.column = item % op->boxes.columns * op->box.columns};
    item /= op->boxes.columns;
    at.row = item % op->boxes.rows * op->box.rows;
    item /= op->boxes.rows;
    at.channel = item % op->boxes.planes * op->box.planes;
    at.image = item / op->boxes.planes;
    at.size = (extent){smaller(op->box.planes, op->sums.channels - at.channel),
                       smaller(op->box.rows, op->size.height - at.row),
                       smaller(op->box.columns, op->size.width - at.column)};
    return at;
}

static int64_t box_start(const void *state, int64_t item) {
    const struct col2im *op = state;
    struct image_part at = box_at(op, item);
    int64_t plane = at.image * op->sums.channels + at.channel;
    return (plane * op->size.height + at.row) * op->size.width + at.column;
}

static void col2im_boxes(const void *state, const struct work *work) {
    const struct col2im *op = state;
    for (int64_t item = work->first; item < work->last; item++) {
        struct image_part at = box_at(op, item);
        block_target to = {work_output(work, box_start(op, item)), op->size.height * op->size.width,
                           op->size.width};
        sum_patches(&op->sums, &at, to, work->scratch);
    }
}

/* The layout `columns` goes over a box once for each tap, so the part that a tap touches should
 * stay in the first-level cache. */
static int64_t box_elements(const struct col2im *op) {
    enum { ITEM_NS = 200000, MAX_ELEMENTS = ACCUMULATOR_ELEMENTS / 4 };
    const struct patch_sums *sums = &op->sums;
    int64_t most = MAX_ELEMENTS;
    if (sums->matrix.layout == LAYOUT_COLUMNS)
        most = smaller(most, capped_product(2 * (int64_t)BAND_ELEMENTS,
                                            sums->matrix.taps / sums->max_addends));
    return clamp((int64_t)(ITEM_NS / sums->element_ns), 1, most);
}

/* A deep box is for the layout `rows`. Any other is consecutive in the result, as streaming
 * needs. */
static extent choose_box(const struct col2im *op, bool deep) {
    enum { DEEP_PLANES = 32, DEEP_ROWS = 16 };
    int64_t most = box_elements(op), channels = op->sums.channels;
    extent size = {deep ? clamp(most / DEEP_ROWS, 1, smaller(channels, DEEP_PLANES)) : 1, 1};
    int64_t rows = deep ? smaller(op->size.height, DEEP_ROWS) : 1;
    size.columns = clamp(most / (size.planes * rows), 1, op->size.width);
    while (accumulator_for(size, op->sums.spacing, NULL).count > ACCUMULATOR_ELEMENTS)
        size.columns /= 2;
    if (size.columns < op->size.width && !deep)
        return size;
    int64_t row = accumulator_for(size, op->sums.spacing, NULL).row_stride;
    size.rows = clamp(most / (size.planes * row), 1, op->size.height);
    if (size.rows == op->size.height)
        size.planes = clamp(most / (size.rows * row), size.planes, channels);
    return size;
}

static void plan_boxes(struct col2im *op, op_plan *plan) {
    op->box = choose_box(op, op->sums.matrix.layout == LAYOUT_ROWS && !plan->streamed);
    op->boxes = (extent){divide_up(op->sums.channels, op->box.planes),
                         divide_up(op->size.height, op->box.rows),
                         divide_up(op->size.width, op->box.columns)};
    int64_t images = td_axes_count(&op->sums.cols, 0, op->sums.cols.rank - 2);
    int64_t elements = op->box.planes * op->box.rows * op->box.columns;
    plan_phase(plan, col2im_boxes, images * op->boxes.planes * op->boxes.rows * op->boxes.columns,
               100 + (double)elements * op->sums.element_ns);
    plan->groups.items = 1;
    plan->groups.start = box_start;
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
