#include "kernels/geometry/nhwc.h"

enum { MIN_CHANNELS = 8, CHANNEL_ALIGNMENT = 64, ITEM_NS = 60, ROW_NS = 10, MIN_ITEM_NS = 3000 };

/* The grid's axes, in the order of memory. */
enum { IMAGES = 1, ROWS, COLUMNS, CHANNELS };

bool nhwc_applies(const op_plan *plan) {
    const view *x = &plan->inputs[0];
    if (!plan->relaxed_order || x->tensor.rank != 4 || x->strides[1] != 1 ||
        x->tensor.shape[1] < MIN_CHANNELS)
        return false;
    /* If the result must be row-major, one of the two is transposed: the smaller one. Streaming
     * has no say, since the two layouts round a sum differently. */
    int64_t inputs = td_tensor_count(&x->tensor), outputs = td_tensor_count(&plan->results[0]);
    return inputs > 0 && outputs > 0 && (!plan->row_major || outputs <= inputs);
}

static void run_items(const void *state, const struct work *work) {
    const struct nhwc *nhwc = state;
    struct nhwc_item item = {.x_strides = nhwc->x_strides,
                             .y_strides = nhwc_strides_of(work->output_strides),
                             .scratch = work->scratch};
    for (int64_t index = work->first; index < work->last; index++) {
        box outputs = partition_box(&nhwc->partition, index);
        int64_t image = outputs.axes[IMAGES].first, channel = outputs.axes[CHANNELS].first;
        item.same_columns =
            index > work->first && item.columns.first == outputs.axes[COLUMNS].first;
        item.rows = outputs.axes[ROWS];
        item.columns = outputs.axes[COLUMNS];
        item.channels = length_of(outputs.axes[CHANNELS]);
        int64_t from = image * item.x_strides.image + channel;
        int64_t to = image * item.y_strides.image + item.rows.first * item.y_strides.row +
                     item.columns.first * item.y_strides.pixel + channel;
        item.x = (const char *)work->inputs[0] + from * nhwc->element_bytes;
        item.y = (char *)work->output + to * nhwc->element_bytes;
        nhwc->spec.run(state, &item);
    }
}

/* Only a lack of rows makes it cheaper to cut anything else. */
static double box_ns(const void *state, const extents *size, int64_t k) {
    const nhwc_spec *spec = &((const struct nhwc *)state)->spec;
    (void)k;
    double rows = (double)size->axes[ROWS], columns = (double)size->axes[COLUMNS];
    double pixel_ns = spec->pixel_ns + (double)size->axes[CHANNELS] * spec->element_ns;
    return ITEM_NS + rows * (ROW_NS + spec->table_ns + columns * pixel_ns);
}

void plan_nhwc(struct nhwc *nhwc, op_plan *plan, nhwc_spec spec) {
    const td_tensor *y = &plan->results[0];
    *nhwc = (struct nhwc){spec, nhwc_strides_of(plan->inputs[0].strides),
                          (int64_t)td_dtype_size(y->dtype)};
    view layout = view_channels_last(y);
    plan_same_layout(plan, &layout);
    plan->strided_result = true;

    int64_t columns = smaller(spec.max_columns ? spec.max_columns : INT64_MAX, NHWC_MAX_COLUMNS);
    partition_spec grid = {
        .shape = {{1, y->shape[0], y->shape[2], y->shape[3], y->shape[1]}},
        .max = {{1, 1, NHWC_MAX_ROWS, columns, NHWC_MAX_CHANNELS}},
        .align = {.axes[CHANNELS] = CHANNEL_ALIGNMENT},
        .k = 1,
        .cost = box_ns,
        .min_item_ns = MIN_ITEM_NS,
        .threads = plan->threads,
    };
    nhwc->partition = partition_grid(&grid, nhwc, nhwc->element_bytes);
    plan_phase(plan, run_items, nhwc->partition.boxes, nhwc->partition.item_ns);
}

void require_row_major(op_plan *plan) {
    plan->inputs[0] = view_row_major(&plan->inputs[0].tensor);
}
