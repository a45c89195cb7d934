#include "kernels/elementwise/traversal.h"

#include "kernels/elementwise/staging.h"
#include "kernels/geometry/broadcast.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    STAGED_ELEMENTS = 1024, /* of a block with copied operands, so that they stay in L1 */
    LONGEST_PERIOD = 8192,  /* a copy that serves many blocks may be this long */
    CACHE_LINE_BYTES = 64,
    /* An element has up to 8 bytes. The odd cache lines keep the operands' buffers in different
       cache sets. */
    BUFFER_BYTES = LONGEST_PERIOD * 8 + 5 * CACHE_LINE_BYTES,
};

_Static_assert(ITERATOR_OPERANDS == 1 + MAX_ELEMENTWISE_INPUTS, "the result and the inputs fit");
_Static_assert(ITERATOR_OPERANDS *BUFFER_BYTES <= SCRATCH_BYTES / 2, "the loop gets the rest");

/* Some elements of the result to compute, and where the operands lie. */
struct span {
    const struct elementwise *elementwise;
    const struct traversal *traversal;
    int64_t start, count;
    char *data[ITERATOR_OPERANDS];      /* the inputs are only read */
    int64_t origins[ITERATOR_OPERANDS]; /* the offset of the element at `data` */
    char *scratch;
};

static char *address_of(const struct span *span, int operand, int64_t offset) {
    return span->data[operand] +
           (offset - span->origins[operand]) * span->elementwise->element_bytes[operand];
}

static char *buffer_of(const struct span *span, int operand) {
    return span->scratch + (size_t)operand * BUFFER_BYTES;
}

static struct block start_block(const struct span *span, const block_input *inputs) {
    return (struct block){.rows = 1,
                          .inputs = inputs,
                          .alpha = span->elementwise->alpha,
                          .beta = span->elementwise->beta,
                          .state = span->elementwise,
                          .scratch = span->scratch + SCRATCH_BYTES / 2};
}

/* Long rows: a block is some rows of the two innermost axes, read where they lie if possible. */

static strided_rows rows_of(const struct span *span, int operand, int64_t offset) {
    const iterator_axis *axes = span->traversal->iterator.axes;
    return (strided_rows){address_of(span, operand, offset), axes[1].strides[operand],
                          axes[0].strides[operand]};
}

static bool needs_staging(const struct span *span, int operand) {
    int64_t stride = span->traversal->iterator.axes[0].strides[operand];
    return stride == 0 ? span->elementwise->expands_repeats : stride != 1;
}

static block_input stage_input(const struct span *span, int operand, int64_t offset,
                               const struct block *block) {
    strided_rows from = rows_of(span, operand, offset);
    if (!needs_staging(span, operand))
        return (block_input){from.data, from.row_stride, from.column_stride == 0};
    char *buffer = buffer_of(span, operand);
    gather_rows(buffer, from, from.row_stride ? block->rows : 1, block->columns,
                span->elementwise->element_bytes[operand]);
    return (block_input){buffer, from.row_stride ? block->columns : 0};
}

static int64_t max_block_elements(const struct span *span) {
    for (int i = 0; i < span->elementwise->operands; i++) {
        if (needs_staging(span, i))
            return STAGED_ELEMENTS;
    }
    return span->count;
}

static void run_long_rows(const struct span *span) {
    const struct elementwise *elementwise = span->elementwise;
    const struct iterator *iterator = &span->traversal->iterator;
    block_input inputs[MAX_ELEMENTWISE_INPUTS];
    struct block block = start_block(span, inputs);
    int64_t most = max_block_elements(span);
    iterator_position at = iterator_seek(iterator, span->start);
    for (int64_t left = span->count; left > 0; left -= block.rows * block.columns) {
        int64_t offsets[ITERATOR_OPERANDS];
        memcpy(offsets, at.offsets, sizeof offsets);
        iterator_rows(iterator, &at, smaller(left, most), &block.rows, &block.columns);
        for (int i = 1; i < elementwise->operands; i++)
            inputs[i - 1] = stage_input(span, i, offsets[i], &block);
        strided_rows output = rows_of(span, 0, offsets[0]);
        bool is_direct = output.column_stride == 1 || block.columns == 1;
        block.output = is_direct ? output.data : buffer_of(span, 0);
        block.output_stride = is_direct ? output.row_stride : block.columns;
        elementwise->loop(&block);
        if (!is_direct)
            scatter_rows(output, block.output, block.rows, block.columns,
                         elementwise->element_bytes[0]);
    }
}

/* Short rows: many are joined into one, for which the inputs that are not dense are written out in
 * full. A bias is the same for block after block, and is then written out once. */

static iterator_block choose_joined_rows(const struct span *span, bool periodic) {
    int64_t most = periodic ? larger(span->traversal->period, STAGED_ELEMENTS) : STAGED_ELEMENTS;
    iterator_block joined =
        iterator_block_within(&span->traversal->iterator, smaller(span->count, most));
    /* Whole vectors, where possible, keep the next block aligned. */
    int64_t unit = 1;
    while (unit * joined.step_elements % span->elementwise->lanes != 0)
        unit *= 2;
    if (joined.steps > unit)
        joined.steps -= joined.steps % unit;
    return joined;
}

static void run_short_rows(const struct span *span, bool periodic) {
    const struct elementwise *elementwise = span->elementwise;
    const struct iterator *iterator = &span->traversal->iterator;
    block_input inputs[MAX_ELEMENTWISE_INPUTS];
    struct block block = start_block(span, inputs);
    struct {
        int64_t offset, steps;
    } written[ITERATOR_OPERANDS] = {0};
    iterator_block joined = choose_joined_rows(span, periodic);
    int64_t skipped = span->start % joined.step_elements, end = span->start + span->count;
    iterator_position at = iterator_seek(iterator, span->start - skipped);
    for (int64_t start = span->start; start < end; start += block.columns, skipped = 0) {
        int64_t steps =
            smaller(joined.steps, iterator->axes[joined.axis].length - at.index[joined.axis]);
        for (int i = 1; i < elementwise->operands; i++) {
            int64_t bytes = elementwise->element_bytes[i];
            if (span->traversal->dense[i]) {
                inputs[i - 1] = (block_input){address_of(span, i, start)};
                continue;
            }
            if (written[i].offset != at.offsets[i] || written[i].steps < steps)
                gather_axes(buffer_of(span, i), address_of(span, i, at.offsets[i]),
                            (gather_source){iterator, i, bytes}, joined.axis, steps);
            written[i].offset = at.offsets[i];
            written[i].steps = steps;
            inputs[i - 1] = (block_input){buffer_of(span, i) + skipped * bytes};
        }
        iterator_advance(iterator, &at, joined.axis, steps);
        block.columns = smaller(steps * joined.step_elements - skipped, end - start);
        block.output = address_of(span, 0, start);
        elementwise->loop(&block);
    }
}

static void run_span(const struct span *span) {
    const struct traversal *traversal = span->traversal;
    int64_t lanes = span->elementwise->lanes, row = traversal->iterator.axes[0].length;
    bool periodic = traversal->period > 0 &&
                    4 * traversal->period <= smaller(span->count, traversal->periodic_elements);
    if (traversal->dense[0] && traversal->iterator.rank > 1 && row < (periodic ? 8 * lanes : lanes))
        run_short_rows(span, periodic);
    else
        run_long_rows(span);
}

/* `result_strides` is NULL for a dense result. */
static void merge_axes(const struct elementwise *elementwise, const int64_t *result_strides,
                       struct traversal *traversal) {
    *traversal = (struct traversal){iterator_start()};
    for (int i = 0; i < elementwise->rank; i++) {
        iterator_axis axis = elementwise->axes[i];
        if (result_strides)
            axis.strides[0] = result_strides[elementwise->axis_numbers[i]];
        iterator_extend(&traversal->iterator, axis);
    }
    const struct iterator *iterator = &traversal->iterator;
    for (int i = 0; i < elementwise->operands; i++)
        traversal->dense[i] = iterator_is_dense(iterator, i);
    int64_t inside = iterator->axes[0].length;
    for (int axis = 1; axis < iterator->rank && inside <= LONGEST_PERIOD; axis++) {
        bool stays = true;
        for (int i = 0; i < elementwise->operands; i++)
            stays &= traversal->dense[i] || iterator->axes[axis].strides[i] == 0;
        if (stays) {
            traversal->period = inside;
            traversal->periodic_elements = inside * iterator->axes[axis].length;
        }
        inside *= iterator->axes[axis].length;
    }
}

static void run_tile(const void *state, const struct tile *tile) {
    const struct elementwise *elementwise = state;
    struct span span = {elementwise,    &elementwise->traversal, tile->start,  tile->count,
                        {tile->output}, {tile->start},           tile->scratch};
    for (int i = 0; i < elementwise->operands - 1; i++) {
        const void *source = i < MAX_TILE_SOURCES ? tile->sources[i] : NULL;
        span.data[1 + i] = (char *)(source ? source : tile->inputs[i]);
        span.origins[1 + i] = source ? tile->start - tile->within : 0;
    }
    run_span(&span);
}

static void run_items(const void *state, const struct work *work) {
    const struct elementwise *elementwise = state;
    int64_t start = work->first * elementwise->grain;
    int64_t end = smaller(work->last * elementwise->grain, elementwise->count);
    struct span span = {elementwise, &elementwise->traversal, start,
                        end - start, {work->output},          .scratch = work->scratch};
    for (int i = 1; i < elementwise->operands; i++)
        span.data[i] = (char *)work->inputs[i - 1];
    bool dense = true;
    for (int i = 0; i < elementwise->rank; i++)
        dense &=
            work->output_strides[elementwise->axis_numbers[i]] == elementwise->axes[i].strides[0];
    struct traversal strided;
    if (!dense) {
        merge_axes(elementwise, work->output_strides, &strided);
        span.traversal = &strided;
    }
    run_span(&span);
}

/* Planning. */

static int64_t distinct_elements(const view *input, int first_axis) {
    int64_t count = 1;
    for (int axis = first_axis; axis < input->tensor.rank; axis++)
        count *= input->strides[axis] ? input->tensor.shape[axis] : 1;
    return count;
}

/* The layout of the largest input, and of the first among equals. The order of later sums follows
 * the layout, so with batch_invariant the number of samples has no say. */
static view choose_layout(const op_plan *plan, const view *inputs) {
    const view *largest = inputs;
    int first_axis = plan->batch_invariant;
    for (size_t i = 1; i < plan->input_count; i++) {
        if (distinct_elements(&inputs[i], first_axis) > distinct_elements(largest, first_axis))
            largest = &inputs[i];
    }
    if (plan->row_major || plan->streamed)
        return view_row_major(&plan->results[0]);
    return view_dense_like(&plan->results[0], largest);
}

/* Whether an input runs across the result's rows. A copy transposes it in squares, which is several
 * times as fast as gathering it here. */
static bool is_transposed(const view *input, int row_axis) {
    bool transposed = false;
    for (int axis = 0; axis < input->tensor.rank; axis++)
        transposed |= input->tensor.shape[axis] > 1 && input->strides[axis] == 1 &&
                      llabs(input->strides[row_axis]) > 1;
    return transposed && distinct_elements(input, 0) >= 4 * (int64_t)STAGED_ELEMENTS;
}

static void list_axes(op_plan *plan, struct elementwise *elementwise, const view *result,
                      view *inputs) {
    int order[TD_MAX_RANK];
    view_axis_order(result, order);
    for (int i = result->tensor.rank - 1; i >= 0; i--) {
        if (result->tensor.shape[order[i]] != 1)
            elementwise->axis_numbers[elementwise->rank++] = order[i];
    }
    for (size_t i = 0; i < plan->input_count; i++) {
        if (td_same_shape(&plan->inputs[i].tensor, &result->tensor) &&
            distinct_elements(&inputs[i], 0) == elementwise->count &&
            is_transposed(&inputs[i], elementwise->axis_numbers[0])) {
            memcpy(inputs[i].strides, result->strides, sizeof result->strides);
            plan->inputs[i] = inputs[i];
        }
    }
    for (int i = 0; i < elementwise->rank; i++) {
        int axis = elementwise->axis_numbers[i];
        elementwise->axes[i] = (iterator_axis){result->tensor.shape[axis], {result->strides[axis]}};
        for (size_t j = 0; j < plan->input_count; j++)
            elementwise->axes[i].strides[1 + j] = inputs[j].strides[axis];
    }
}

/* Whichever takes longer: the arithmetic, or moving the operands. */
static double guess_element_ns(const struct elementwise *elementwise, int cost) {
    int64_t bytes = 0;
    for (int i = 0; i < elementwise->operands; i++)
        bytes += i == 0 || elementwise->axes[0].strides[i] ? elementwise->element_bytes[i] : 0;
    return fmax(0.02 * (double)bytes, 0.2 * cost / elementwise->lanes);
}

static void plan_items(op_plan *plan, struct elementwise *elementwise, double element_ns) {
    enum { ITEM_NS = 1500 };
    int64_t grain = round_up((int64_t)(ITEM_NS / element_ns) + 1, CACHE_LINE_BYTES);
    int64_t row = elementwise->axes[0].length;
    elementwise->grain = row > 0 && row < grain ? grain - grain % row : grain;
    plan->strided_result = true;
    plan->in_place = UINT32_MAX;
    plan_phase(plan, run_items, divide_up(elementwise->count, elementwise->grain),
               (double)elementwise->grain * element_ns);
}

void plan_elementwise(op_plan *plan, struct elementwise *elementwise, elementwise_spec spec) {
    elementwise->count = td_tensor_count(&plan->results[0]);
    if (elementwise->count == 0)
        return;
    elementwise->loop = spec.loop.run;
    elementwise->lanes = spec.lanes;
    elementwise->expands_repeats = spec.expands_repeats;
    elementwise->operands = 1 + (int)plan->input_count;
    elementwise->element_bytes[0] = (int64_t)td_dtype_size(plan->results[0].dtype);
    view inputs[MAX_ELEMENTWISE_INPUTS] = {0};
    for (size_t i = 0; i < plan->input_count; i++) {
        bool reshaped = spec.last_shape && i + 1 == plan->input_count;
        view input = reshaped ? view_row_major(spec.last_shape) : plan->inputs[i];
        inputs[i] = broadcast_view(&input, &plan->results[0]);
        elementwise->element_bytes[1 + i] = (int64_t)td_dtype_size(input.tensor.dtype);
    }
    view result = choose_layout(plan, inputs);
    memcpy(plan->strides, result.strides, sizeof plan->strides);
    list_axes(plan, elementwise, &result, inputs);
    merge_axes(elementwise, NULL, &elementwise->traversal);
    plan->flops = (double)elementwise->count;

    double element_ns = guess_element_ns(elementwise, spec.loop.cost);
    if (plan->relaxed_order && !plan->streamed) {
        plan_items(plan, elementwise, element_ns);
        return;
    }
    /* Tiles, unlike a phase, can be streamed and fused plane by plane. */
    tiling tiles = {run_tile, element_ns};
    bool row_major = view_is_row_major(&result);
    if (!row_major)
        tiles.rows = tiles.columns = 1;
    for (size_t i = 0; row_major && i < MAX_TILE_SOURCES && spec.tensors[i]; i++) {
        if (elementwise->traversal.dense[1 + i] && view_is_row_major(&plan->inputs[i]))
            tiles.sources[i] = spec.tensors[i];
    }
    plan_tiles(plan, tiles);
}
