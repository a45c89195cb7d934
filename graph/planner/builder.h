/* A plan while it is being built, and the steps and buffers that are added to it. Errors are the
 * graph's, and sticky. */
#pragma once

#include "graph/step.h"

struct builder {
    struct graph *graph;
    struct plan *plan;
    struct arena temporary;
    struct step *first, *last;
};

/* Where a tensor lies. */
struct placement {
    operand start;
    view view;
    bool is_placed;
    bool wants_row_major;        /* it is an output, or the input of `contiguous` */
    struct placement *next_copy; /* the same elements in another layout */

    /* The first concat that it is an input of, and where it starts along that axis. */
    struct value *concat;
    int64_t concat_start;
};

/* Zeroed memory that lives as long as the plan, and as long as the builder. */
void *take_lasting(struct builder *builder, size_t count, size_t size);
void *take_temporary(struct builder *builder, size_t count, size_t size);

struct buffer *add_buffer(struct builder *builder, enum storage storage, size_t bytes);

/* Gives the placement a new buffer in the arena, with this dense layout. */
void place_in_arena(struct builder *builder, struct placement *placement, const view *layout);

/* A step whose operands are all to be filled in, for a plan that has its state. */
struct step *new_step(struct builder *builder, const struct node *node, void *state,
                      const op_plan *plan);

/* Appends a step that has its inputs and results, and gives it its workspace. */
void append_step(struct builder *builder, struct step *step);

/* Appends a step that copies the elements of one placement to another. */
struct step *append_copy(struct builder *builder, node_origin origin, const struct placement *from,
                         const struct placement *to, bool streamed);
