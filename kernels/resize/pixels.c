/* Plans a pixel_resizer: how its source is read, and the boxes that its result is cut into. */
#include "kernels/resize/pixel_items.h"
#include "kernels/separable/tap_table.h"
#include "kernels/simd/simd.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_PIXEL_STRIDE = 8 };

static double box_ns(const void *state, const extents *size, int64_t k) {
    const struct pixel_resizer *resizer = state;
    const axis_map *down = &resizer->down, *across = &resizer->across;
    const int lanes = LANES;
    (void)k;
    double columns = (double)size->columns, rows = (double)size->rows;
    double span = fmin(columns * across->advance + (double)across->reach, (double)across->sources);
    double bytes = span * (double)llabs(resizer->pixel_stride);
    double read_ns = bytes * (is_read_in_place(resizer) ? 0.02 : 0.05) *
                     fmin(down->advance, (double)down->max_taps);
    double filter_ns =
        (0.15 * bytes + 1.2 * columns) * (double)larger(down->max_taps - 1, 1) / lanes +
        1.5 * columns * (double)across->max_taps / lanes;
    double row_ns = 30 + tap_table_ns(down, false) + read_ns + filter_ns + 0.3 * columns;
    /* Consecutive items share the table of columns, so each pays for a part of it. */
    return 100 + columns * tap_table_ns(across, false) / 8 + rows * row_ns;
}

static int64_t group_start(const void *state, int64_t group) {
    return partition_group_offset(&((const struct pixel_resizer *)state)->partition, group);
}

static int64_t channel_count(const td_tensor *picture) {
    return picture->rank > 2 ? picture->shape[picture->rank - 3] : 1;
}

bool has_interleaved_pixels(const view *picture) {
    int rank = picture->tensor.rank;
    int64_t channels = channel_count(&picture->tensor), stride = llabs(picture->strides[rank - 1]);
    int64_t apart = channels > 1 ? llabs(picture->strides[rank - 3]) : 1;
    return !view_is_row_major(picture) && stride >= 1 && stride <= MAX_PIXEL_STRIDE && apart >= 1 &&
           channels <= PIXEL_BYTES && apart < PIXEL_BYTES && apart * (channels - 1) < PIXEL_BYTES;
}

static void choose_source(struct pixel_resizer *resizer, view *source) {
    int rank = source->tensor.rank;
    resizer->is_planar = !has_interleaved_pixels(source);
    if (resizer->is_planar && source->strides[rank - 1] != 1)
        *source = view_row_major(&source->tensor);
    resizer->source = *source;
    resizer->channel_stride = channel_count(&source->tensor) > 1 ? source->strides[rank - 3] : 0;
    resizer->row_stride = resizer->down.sources > 1 ? source->strides[rank - 2] : 0;
    if (!resizer->is_planar)
        resizer->pixel_stride = source->strides[rank - 1];
}

static int64_t max_columns(const struct pixel_resizer *resizer) {
    const axis_map *across = &resizer->across;
    int64_t span = MAX_ROW_BYTES / llabs(resizer->pixel_stride) - PIXEL_BYTES;
    double fitting = (double)(span - across->reach) / across->advance + 1;
    int64_t columns = (int64_t)fmin(fitting, (double)tap_table_capacity(across));
    return columns < LANES ? columns : columns / LANES * LANES;
}

/* It does for a result that would not stay in them, if it can be written in whole lines. A streamed
 * one is read again at once. */
static bool pays_to_bypass_caches(const struct pixel_resizer *resizer, const op_plan *plan) {
    enum { MIN_BYTES = 8 << 20, LINE_ELEMENTS = 64 / ELEMENT_BYTES };
    int64_t widths = resizer->pads.left | resizer->across.targets | resizer->pads.right |
                     resizer->partition.size.columns;
    return !plan->streamed && widths % LINE_ELEMENTS == 0 &&
           td_tensor_bytes(&plan->results[0]) >= MIN_BYTES;
}

/* A streamed picture of more than a group would be written a channel at a time, which repeats the
 * work. Up to this size, it is better computed whole. */
enum { MAX_UNSTREAMED_BYTES = 32 << 20 };

void plan_pixel_resizer(struct pixel_resizer *resizer, op_plan *plan) {
    const td_tensor *y = &plan->results[0];
    if (td_tensor_count(y) == 0)
        return;
    resizer->is_normalized = y->dtype == TD_FLOAT32;
    resizer->pixel_stride = PIXEL_BYTES;
    if (!resizer->read)
        choose_source(resizer, &plan->inputs[0]);
    pair size = plane_size(y);
    int64_t channels = channel_count(y), picture = channels * size.height * size.width;
    int64_t columns = max_columns(resizer);
    partition_spec grid = {
        .shape = {{td_tensor_count(y) / picture, 1, channels, size.height, size.width}},
        .max = {{1, 1, PIXEL_BYTES, tap_table_capacity(&resizer->down), columns}},
        .align = {.channels = PIXEL_BYTES, .columns = smaller(columns, LANES)},
        .k = 1,
        .cost = box_ns,
        .min_item_ns = 5000,
        .threads = plan->threads,
    };
    resizer->partition = partition_grid(&grid, resizer, 0);
    resizer->is_nontemporal = pays_to_bypass_caches(resizer, plan);
    int64_t group_outputs = GROUP_BYTES / result_bytes(resizer);
    if (plan->streamed && (picture <= group_outputs || td_tensor_bytes(y) > MAX_UNSTREAMED_BYTES)) {
        partition_for_streaming(&resizer->partition, &grid.align, group_outputs);
        plan->groups.items = resizer->partition.group_boxes;
        plan->groups.start = group_start;
    }
    plan_phase(plan, run_pixel_items, resizer->partition.boxes, resizer->partition.item_ns);
}
