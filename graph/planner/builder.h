/* A plan while it is being built, and the steps and buffers that are added to it. Errors are the
 * graph's, and sticky. */
#pragma once

#include "graph/step.h"

/* So many op_plans are compared with a node at most, which keeps the time linear. */
enum { PLANNED_BUCKETS = 128, PLANNED_COMPARED = 8 };

struct plan_builder {
    struct graph *graph;
    struct plan *plan;
    struct arena temporary;
    struct step *first, *last;
    struct planned_op *planned[PLANNED_BUCKETS];
};

/* Where a tensor lies. */
struct buffer_placement {
    tensor_start start;
    view view;
    bool is_placed;
    bool wants_row_major;               /* it is an output, or the input of `contiguous` */
    struct buffer_placement *next_copy; /* the same elements in another layout */

    /* The first concat that it is an input of, and where it starts along that axis. */
    struct value *concat;
    int64_t concat_start;
};

/* Zeroed memory that lives as long as the plan, and as long as the builder. */
void *take_for_plan(struct plan_builder *builder, size_t count, size_t size);
void *take_temporary(struct plan_builder *builder, size_t count, size_t size);

struct buffer *add_buffer(struct plan_builder *builder, enum storage storage, size_t bytes);

/* Gives the placement a new buffer in the arena, with this dense layout. */
void place_in_arena(struct plan_builder *builder, struct buffer_placement *placement,
                    const view *layout);

/* Plans the node, unless one like it has been. `wanted` has the inputs and the hints, and may have
 * strides for the result. */
const struct planned_op *plan_op(struct plan_builder *builder, const struct node *node,
                                 const op_plan *wanted);

/* A step whose tensors are all to be filled in. Takes NULL too. */
struct step *new_step(struct plan_builder *builder, const struct planned_op *planned,
                      node_origin origin);

/* A buffer for a constant, to which the plan takes a reference. */
struct buffer *add_constant_buffer(struct plan_builder *builder, struct constant *constant,
                                   size_t bytes);

/* Appends a step that has its inputs and results, and gives it its workspace. */
void append_step(struct plan_builder *builder, struct step *step);

/* Appends a step that copies the elements of one placement to another. */
struct step *append_copy(struct plan_builder *builder, node_origin origin,
                         const struct buffer_placement *from, const struct buffer_placement *to,
                         bool streamed);

/* Gives each intermediate and workspace its offset in the arena, and returns the arena's size. */
size_t assign_offsets(struct step *first);

/* Fuses neighbouring steps, lists the phases, and assigns the offsets. */
void schedule_steps(struct plan_builder *builder);
