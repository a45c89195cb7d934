/* A depthwise convolution with the 1x1 convolutions around it, as in MobileNet's blocks:
 *
 *     x -> expand (1x1) -> depthwise -> project (1x1) -> y
 *
 * An item goes down its rows in bands, so the wide tensors in between stay in L2. Either 1x1
 * convolution may be absent. The last convolution takes the epilogue, and the others a bias and the
 * inner epilogue, but for a depthwise one whose result the projection quantises. Only the first
 * takes the inner scale. The bits are those of the separate conv_nhwc steps. */
#include "kernels/conv/nhwc/convolution.h"
#include "kernels/conv/nhwc/depthwise_block.h"

enum {
    BAND_ELEMENTS = (448 << 10) / ELEMENT_BYTES, /* of both bands together, if the rows allow */
    MAX_BAND_ELEMENTS = SCRATCH_BYTES / ELEMENT_BYTES - PRODUCT_SCRATCH,
    MAX_BAND_ROWS = 32,
    MAX_ROW_NS = 300000,
};

enum {
    INPUT_EXPAND_WEIGHT = INPUT_BIAS + EPILOGUE_INPUTS,
    INPUT_EXPAND_BIAS,
    INPUT_INNER_BIAS,
    INPUT_PROJECT_WEIGHT,
    INPUT_EXPAND_QUANTIZATION,
    INPUT_PROJECT_QUANTIZATION,
    INPUT_INNER_SCALE,
};

struct inverted_residual {
    struct nhwc_conv conv; /* the depthwise convolution, but with the strides of x */
    td_tensor x, weight, expand_weight, expand_bias, inner_bias, project_weight;
    td_tensor expand_quantization, project_quantization, inner_scale;
    int64_t channels, filters;
    window_args shape;
    int expand_operands, project_operands;
    struct epilogue_args epilogue, inner;

    conv_shape expand, project;
    struct weights expansion, projection;
    int64_t band_rows;   /* of the result */
    int64_t band_stride; /* from one pixel to the next */
};

#define INNER_ARG(name, field, ...) \
    { name, offsetof(struct inverted_residual, inner.field), __VA_ARGS__ }

static const arg_spec inverted_residual_args[] = {
    TENSOR_ARG(struct inverted_residual, x, "the images, [N, C, H, W]", .least_rank = 4,
               .strided = true, .any_dtype = true),
    TENSOR_ARG(struct inverted_residual, weight, "the packed depthwise filters"),
    EPILOGUE_BIAS_ARG(struct inverted_residual),
    EPILOGUE_ARGS(struct inverted_residual),
    ARG(struct inverted_residual, expand_weight, ARG_TENSOR, "packed 1x1 filters", OPTIONAL),
    ARG(struct inverted_residual, expand_bias, ARG_TENSOR, "their bias", OPTIONAL),
    ARG(struct inverted_residual, inner_bias, ARG_TENSOR, "the depthwise bias, before a projection",
        OPTIONAL),
    ARG(struct inverted_residual, project_weight, ARG_TENSOR, "packed 1x1 filters", OPTIONAL),
    ARG(struct inverted_residual, channels, ARG_INTEGER, "those of the depthwise convolution",
        REQUIRED, .least = 2),
    ARG(struct inverted_residual, filters, ARG_INTEGER, "those of the result", REQUIRED,
        .least = 2),
    KERNEL_ARG(struct inverted_residual),
    STRIDE_ARG(struct inverted_residual),
    PADS_ARG(struct inverted_residual),
    INNER_ARG("inner_activation", activation, ARG_CHOICE, "a unary operator",
              .choices = unary_names),
    INNER_ARG("inner_alpha", alpha, ARG_FLOAT, "its first parameter", OPTIONAL),
    INNER_ARG("inner_beta", beta, ARG_FLOAT, "its second parameter", OPTIONAL),
    INNER_ARG("inner_post_scale", post_scale, ARG_FLOAT, "a factor after it", .fallback = 1),
    INNER_ARG("inner_post_shift", post_shift, ARG_FLOAT, "an addend after that factor"),
    ARG(struct inverted_residual, expand_operands, ARG_CHOICE, "as for conv_nhwc",
        OPERANDS_CHOICES),
    ARG(struct inverted_residual, project_operands, ARG_CHOICE, "as for conv_nhwc",
        OPERANDS_CHOICES),
    ARG(struct inverted_residual, expand_quantization, ARG_TENSOR, "as for conv_nhwc", OPTIONAL),
    ARG(struct inverted_residual, project_quantization, ARG_TENSOR, "as for conv_nhwc", OPTIONAL),
    ARG(struct inverted_residual, inner_scale, ARG_TENSOR, "a factor for each channel", OPTIONAL),
    BYTE_RESULT_ARGS(struct inverted_residual),
};

/* The rows of the depthwise input that some rows of its output read. */
static range rows_under(const window_axis *down, range rows) {
    range all = {window_index(down, rows.first, 0),
                 window_index(down, rows.last - 1, down->kernel)};
    return overlap_of(all, (range){0, down->size});
}

static int64_t expanded_elements(const struct inverted_residual *op, int64_t rows) {
    const window *fitted = &op->conv.shape.window;
    int64_t row =
        op->expand_weight.dtype ? capped_product(fitted->across.size, op->band_stride) : 0;
    return capped_product(capped_product(rows - 1, fitted->down.stride) + fitted->down.kernel, row);
}

static int64_t band_elements(const struct inverted_residual *op, int64_t rows) {
    int64_t row = capped_product(op->conv.shape.window.across.count, op->band_stride);
    return expanded_elements(op, rows) + (op->project_weight.dtype ? capped_product(rows, row) : 0);
}

/* A 1x1 convolution, still without its pixels. */
static struct product pointwise(const struct weights *weights, const element *packed,
                                const struct work *work) {
    return (struct product){
        weights, packed, {0, weights->blocks}, {0, weights->columns}, .scratch = work->scratch};
}

/* Moves the expanded band on from the rows that it holds to `wanted`, keeping those in both. */
static void expand_band(const struct inverted_residual *op, const struct nhwc_item *item,
                        const element *image, element *band, range held, range wanted) {
    const void *const *inputs = item->work->inputs;
    int64_t width = op->conv.shape.window.across.size, row_stride = width * op->band_stride;
    int64_t kept = length_of(overlap_of(held, wanted));
    if (kept > 0)
        memmove(band, band + (wanted.first - held.first) * row_stride,
                (size_t)(kept * row_stride) * ELEMENT_BYTES);
    struct product product = pointwise(&op->expansion, inputs[INPUT_EXPAND_WEIGHT], item->work);
    product.m = (length_of(wanted) - kept) * width;
    product.quantization = inputs[INPUT_EXPAND_QUANTIZATION];
    product.a_has_bytes = op->conv.x_has_bytes;
    product.a =
        skip_elements(image, (wanted.first + kept) * op->conv.x_strides.rows, product.a_has_bytes);
    product.a_stride = op->conv.x_strides.columns;
    product.c = band + kept * row_stride;
    product.c_stride = op->band_stride;
    product.epilogue =
        &(struct epilogue){&op->inner, inputs[INPUT_EXPAND_BIAS], inputs[INPUT_INNER_SCALE]};
    if (product.m > 0)
        multiply_by_weights(&product);
}

/* Takes the depthwise block with its input set, and computes the result from one pixel on. */
static void finish_band(const struct inverted_residual *op, const struct nhwc_item *item,
                        struct depthwise_block *block, element *band, int64_t pixel) {
    const void *const *inputs = item->work->inputs;
    block->y = output_at(item, pixel, 0);
    block->y_stride = item->y_stride;
    block->epilogue = epilogue_at(item->epilogue, pixel, 0);
    if (!op->project_weight.dtype) {
        depthwise_block(block);
        return;
    }
    struct epilogue last = block->epilogue;
    struct product product = pointwise(&op->projection, inputs[INPUT_PROJECT_WEIGHT], item->work);
    product.m = window_position_count(&block->shape.window);
    product.a = band;
    product.a_stride = op->band_stride;
    product.c = block->y;
    product.c_stride = block->y_stride;
    product.epilogue = &last;
    product.quantization = inputs[INPUT_PROJECT_QUANTIZATION];
    block->y = band;
    block->y_stride = op->band_stride;
    static const struct epilogue_args bias_alone = {.post_scale = 1};
    block->epilogue =
        (struct epilogue){product.quantization ? &bias_alone : &op->inner, inputs[INPUT_INNER_BIAS],
                          op->expand_weight.dtype ? NULL : inputs[INPUT_INNER_SCALE]};
    depthwise_block(block);
    multiply_by_weights(&product);
}

static void run_image(const struct inverted_residual *op, const struct nhwc_item *item,
                      int64_t image) {
    const conv_shape *shape = &op->conv.shape;
    const window_axis *down = &shape->window.down;
    const element *x =
        skip_elements(item->x, image * op->conv.x_strides.images, op->conv.x_has_bytes);
    element *expanded = (element *)item->work->scratch + PRODUCT_SCRATCH;
    struct depthwise_block block = {*shape,
                                    {0, op->channels},
                                    item->weight,
                                    x,
                                    op->conv.x_strides.rows,
                                    op->conv.x_strides.columns,
                                    .y_row_pixels = shape->window.across.count};
    int64_t height = even_block_size(length_of(item->box.rows), op->band_rows);
    for (range rows = {0, item->box.rows.first}, held = {0, 0}; rows.last < item->box.rows.last;) {
        rows = next_block(rows, height, item->box.rows);
        block.shape.window.down = axis_part(*down, rows);
        if (op->expand_weight.dtype) {
            range wanted = rows_under(down, rows);
            expand_band(op, item, x, expanded, held, wanted);
            held = wanted;
            block.shape.window.down.before += held.first;
            block.shape.window.down.size = length_of(held);
            block.x = expanded;
            block.x_stride = op->band_stride;
            block.x_row_stride = shape->window.across.size * op->band_stride;
        }
        finish_band(op, item, &block, expanded + expanded_elements(op, op->band_rows),
                    output_pixel(shape, image, rows.first, 0));
    }
}

static void run_block(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    for (int64_t image = item->box.images.first; image < item->box.images.last; image++)
        run_image((const struct inverted_residual *)conv, item, image);
}

static double block_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const struct inverted_residual *op = state;
    const window *fitted = &op->conv.shape.window;
    int64_t pixels = size->rows * fitted->across.count;
    int64_t rows =
        smaller((size->rows - 1) * fitted->down.stride + fitted->down.kernel, fitted->down.size);
    double ns = cold_gemm_ns(&float_kernel, pixels, op->channels, window_tap_count(fitted));
    if (op->expand_weight.dtype)
        ns += cold_gemm_ns(&op->expansion.kernel, rows * fitted->across.size, op->channels,
                           op->expand.in_channels);
    if (op->project_weight.dtype)
        ns += cold_gemm_ns(&op->projection.kernel, pixels, op->filters, op->channels);
    return (double)size->images * ns + ITEM_SETUP_NS;
}

/* Checks one convolution's tensors. Where there is no weight, the channels must stay as they are.
 */
static bool require_stage(const conv_shape *shape, const struct weights *layout,
                          const td_tensor *weight, const td_tensor *bias, td_error *error) {
    if (!weight->dtype)
        return shape->in_channels == shape->out_channels ||
               td_fail(error, TD_INVALID_ARGUMENT, "the channels change where there is no weight");
    if (!require_nhwc_filters(shape, error))
        return false;
    if (bias->dtype && td_tensor_count(bias) != shape->groups * shape->out_channels)
        return td_fail(error, TD_INVALID_ARGUMENT, "a bias does not fit its channels");
    return require_shape("weight", weight,
                         &(td_tensor){.rank = 1, .shape = {packed_filters_size(shape, layout)}},
                         error);
}

static bool find_shapes(struct inverted_residual *op, td_error *error) {
    if (op->x.rank != 4 || td_tensor_count(&op->x) == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: expected images, [N, C, H, W]");
    if (op->inner_scale.dtype && td_tensor_count(&op->inner_scale) != op->channels)
        return td_fail(error, TD_INVALID_ARGUMENT, "inner_scale: expected one for each channel");
    conv_shape *depthwise = &op->conv.shape;
    *depthwise = (conv_shape){op->x.shape[0], op->channels, 1, 1};
    op->shape.dilation = (pair){1, 1};
    if (!window_fit(&op->shape, plane_size(&op->x), false, &depthwise->window, error))
        return false;
    op->expand = (conv_shape){op->x.shape[0], 1, op->x.shape[1], op->channels,
                              identity_window(plane_size(&op->x))};
    op->project = (conv_shape){op->x.shape[0], 1, op->channels, op->filters,
                               identity_window(window_counts(&depthwise->window))};
    op->expansion =
        filters_layout(&op->expand, (struct packing_args){op->expand_operands, MAX_BLOCK_K});
    op->projection =
        filters_layout(&op->project, (struct packing_args){op->project_operands, MAX_BLOCK_K});
    return check_bytes(&op->x, op->expand_weight.dtype && op->expand_quantization.dtype,
                       &op->epilogue, op->project_weight.dtype && op->project_quantization.dtype,
                       error) &&
           check_quantization(&op->expansion, &op->expand_quantization, error) &&
           check_quantization(&op->projection, &op->project_quantization, error) &&
           require_stage(&op->expand, &op->expansion, &op->expand_weight, &op->expand_bias,
                         error) &&
           require_stage(depthwise, &op->conv.weights, &op->weight, &op->inner_bias, error) &&
           require_stage(&op->project, &op->projection, &op->project_weight, &op->epilogue.bias,
                         error);
}

/* The expansion takes the pixels of several rows as one matrix. */
static void take_images(struct inverted_residual *op, op_plan *plan) {
    view *x = &plan->inputs[INPUT_X];
    if (op->expand_weight.dtype && x->strides[2] != op->x.shape[3] * x->strides[3])
        *x = view_channels_last(&op->x);
    take_nhwc_input(&op->conv, plan);
}

static bool plan_inverted_residual(void *state, op_plan *plan, td_error *error) {
    struct inverted_residual *op = state;
    const conv_shape *shape = &op->conv.shape;
    if (!find_shapes(op, error) || !plan_nhwc_result(&op->project, &op->epilogue, plan, error) ||
        !plan_epilogue(&op->inner, plan, 0, 1, error))
        return false;
    op->band_stride = round_up(op->channels, LANES);
    if (band_elements(op, 1) > MAX_BAND_ELEMENTS ||
        block_ns(op, &(extents){{1, 1, 1, 1, 1}}, 1) > MAX_ROW_NS)
        return td_fail(error, TD_TOO_LARGE, "a row is too long for a band");
    op->band_rows = 1;
    while (op->band_rows < MAX_BAND_ROWS && band_elements(op, op->band_rows + 1) <= BAND_ELEMENTS)
        op->band_rows++;

    plan->flops = conv_flops(shape) + (op->expand_weight.dtype ? conv_flops(&op->expand) : 0) +
                  (op->project_weight.dtype ? conv_flops(&op->project) : 0);
    op->conv.epilogue = &op->epilogue;
    take_images(op, plan);
    plan_nhwc_items(
        &op->conv, plan, run_block,
        (partition_spec){{{shape->images, 1, 1, shape->window.down.count, 1}}, .cost = block_ns});
    return true;
}

DEFINE_OPERATOR(
    inverted_residual, struct inverted_residual, inverted_residual_args, plan_inverted_residual,
    "A depthwise conv_nhwc, fused with a 1x1 convolution before it, after it, or both.");
