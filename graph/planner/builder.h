/* A plan while it is being built, and the steps and buffers that are added to it. Errors are the
 * graph's, and sticky. */
#pragma once

#include "graph/step.h"

struct plan_builder {
    struct graph *graph;
    struct plan *plan;
    struct arena temporary;
    struct step *first, *last;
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

/* A step whose tensors are all to be filled in, for a plan that has its state. */
struct step *new_step(struct plan_builder *builder, const struct node *node, void *state,
                      const op_plan *plan);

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
