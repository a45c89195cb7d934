#include "graph/planner/placement.h"

#include <string.h>

/* A concat may lie within another, and that within a third. This bounds the recursion. */
enum { DEEPEST_CONCATS = 64 };

/* A reference costs a miss of the cache and of the TLB, as each weight has pages of its own. */
static void place_constant(struct plan_builder *builder, struct value *value) {
    size_t bytes = td_tensor_bytes(&value->tensor);
    struct buffer *buffer = value->outlasts_plans
                                ? add_buffer(builder, IN_CONSTANT, bytes)
                                : add_constant_buffer(builder, value->constant, bytes);
    if (buffer)
        buffer->data = value->tensor.data;
    value->placement->start.buffer = buffer;
    builder->plan->constant_bytes += bytes;
}

static void place_input(struct plan_builder *builder, struct value *value) {
    struct buffer_placement *placement = value->placement;
    placement->start.buffer = add_buffer(builder, IN_INPUT, td_tensor_bytes(&value->tensor));
    if (placement->start.buffer)
        placement->start.buffer->index = value->input_index;
    memcpy(placement->view.strides, value->strides, sizeof placement->view.strides);
}

static void start_placement(struct plan_builder *builder, struct value *value) {
    if (value->placement ||
        !(value->placement = take_temporary(builder, 1, sizeof *value->placement)))
        return;
    value->placement->view = view_row_major(&value->tensor);
    value->placement->is_placed = !value->node;
    if (value->constant)
        place_constant(builder, value);
    else if (!value->node)
        place_input(builder, value);
}

/* A value may still point to the placement of an earlier plan, made while folding. */
static void forget_placement(struct plan_builder *builder, struct value *value) {
    (void)builder;
    value->placement = NULL;
}

static void each_value(struct plan_builder *builder, struct node *first, struct node *end,
                       void (*visit)(struct plan_builder *, struct value *)) {
    for (struct node *node = first; node != end; node = node->next) {
        for (size_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i])
                visit(builder, node->inputs[i]);
        }
        for (size_t i = 0; i < node->result_count; i++)
            visit(builder, node->results[i]);
    }
}

static void note_concat(struct node *node) {
    int64_t start = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        struct value *input = node->inputs[i];
        if (!input)
            continue;
        if (!input->placement->concat) {
            input->placement->concat = node->results[0];
            input->placement->concat_start = start;
        }
        start += input->tensor.shape[node->concat_axis];
    }
}

bool start_placements(struct plan_builder *builder, struct node *first, struct node *end,
                      struct value *const *outputs, size_t output_count) {
    for (size_t i = 0; i < output_count; i++)
        forget_placement(builder, outputs[i]);
    each_value(builder, first, end, forget_placement);
    each_value(builder, first, end, start_placement);
    for (size_t i = 0; i < output_count; i++)
        start_placement(builder, outputs[i]);
    if (graph_failed(builder->graph))
        return false;
    for (size_t i = 0; i < output_count; i++)
        outputs[i]->placement->wants_row_major = true;
    for (struct node *node = first; node != end; node = node->next) {
        if (node->concat_axis >= 0)
            note_concat(node);
        if (node->op->id == OP_contiguous)
            node->inputs[0]->placement->wants_row_major = true;
    }
    return true;
}

/* Where an input of a concat lies in its result, which is placed. */
static struct buffer_placement part_of(const struct value *whole, const td_tensor *part,
                                       int64_t start) {
    struct buffer_placement placement = {whole->placement->start, whole->placement->view, true};
    placement.view.tensor = *part;
    placement.view.tensor.data = NULL;
    placement.start.offset += start * placement.view.strides[whole->node->concat_axis] *
                              (int64_t)td_dtype_size(part->dtype);
    return placement;
}

/* Whether `wide` is the dense `layout` with nothing but a longer stride between its rows. */
static bool differs_in_row_stride(const view *wide, const view *layout) {
    int order[TD_MAX_RANK], seen = 0;
    int64_t expected = 1;
    view_axis_order(layout, order);
    for (int i = layout->tensor.rank - 1; i >= 0; i--) {
        int64_t length = layout->tensor.shape[order[i]], stride = wide->strides[order[i]];
        if (length == 1)
            continue;
        if (seen++ == 1 ? stride < expected : stride != expected)
            return false;
        expected = stride * length;
    }
    return true;
}

enum tolerance { OWN_STRIDES, ANY_ROW_STRIDE, ANY_STRIDES };

static void place(struct plan_builder *builder, struct value *value, const view *layout,
                  enum tolerance tolerance, int depth);

/* The first of its inputs to be placed chooses a concat's layout. */
static void place_whole(struct plan_builder *builder, struct value *whole, const view *part,
                        int depth) {
    if (whole->placement->is_placed)
        return;
    bool is_free = whole->node->origin.relaxed_order && !whole->placement->wants_row_major;
    view layout = is_free ? view_dense_like(&whole->tensor, part) : view_row_major(&whole->tensor);
    place(builder, whole, &layout, ANY_STRIDES, depth + 1);
}

static void place(struct plan_builder *builder, struct value *value, const view *layout,
                  enum tolerance tolerance, int depth) {
    struct buffer_placement *placement = value->placement;
    if (placement->concat && !placement->wants_row_major && depth < DEEPEST_CONCATS &&
        td_tensor_count(&value->tensor) > 0) {
        place_whole(builder, placement->concat, layout, depth);
        struct buffer_placement part =
            part_of(placement->concat, &value->tensor, placement->concat_start);
        if (tolerance == ANY_STRIDES || view_same_strides(&part.view, layout) ||
            (tolerance == ANY_ROW_STRIDE && differs_in_row_stride(&part.view, layout))) {
            *placement = part;
            return;
        }
    }
    place_in_arena(builder, placement, layout);
}

void place_result(struct plan_builder *builder, struct value *value, const view *layout,
                  bool takes_row_stride) {
    place(builder, value, layout, takes_row_stride ? ANY_ROW_STRIDE : OWN_STRIDES, 0);
}

static const struct value *largest_input(const struct node *node) {
    const struct value *largest = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (input &&
            (!largest || td_tensor_count(&input->tensor) > td_tensor_count(&largest->tensor)))
            largest = input;
    }
    return largest;
}

void place_concat(struct plan_builder *builder, struct node *node) {
    struct value *whole = node->results[0];
    place_whole(builder, whole, &largest_input(node)->placement->view, 0);
    int64_t start = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        const struct buffer_placement *from = node->inputs[i]->placement;
        struct buffer_placement to = part_of(whole, &from->view.tensor, start);
        if (from->start.buffer != to.start.buffer || from->start.offset != to.start.offset ||
            !view_same_strides(&from->view, &to.view))
            append_copy(builder, node->origin, from, &to, false);
        start += from->view.tensor.shape[node->concat_axis];
    }
}

const struct buffer_placement *with_layout(struct plan_builder *builder, struct value *value,
                                           const view *wanted, node_origin origin) {
    struct buffer_placement **link = &value->placement;
    for (; *link; link = &(*link)->next_copy) {
        if (view_same_strides(&(*link)->view, wanted))
            return *link;
    }
    if (!(*link = take_temporary(builder, 1, sizeof **link)))
        return value->placement;
    view layout = *wanted;
    layout.tensor = value->placement->view.tensor;
    place_in_arena(builder, *link, &layout);
    append_copy(builder, origin, value->placement, *link, false);
    return *link;
}
