/* Lays out the arena, in which a buffer is reused after its last reader. */
#include "graph/planner/builder.h"

#include <string.h>

/* Only so many gaps are kept track of, which makes the time linear in the number of steps. */
enum { MOST_GAPS = 64 };

/* The free ranges below `end`, in no order. No two touch, and none reaches `end`. */
struct free_space {
    range gaps[MOST_GAPS];
    size_t count;
    int64_t end, peak;
};

static int64_t aligned_bytes(const struct buffer *buffer) {
    return round_up((int64_t)buffer->bytes, BLOCK_ALIGNMENT);
}

/* Takes the smallest gap that is wide enough, or else grows the arena. */
static void allocate(struct free_space *space, struct buffer *buffer) {
    int64_t bytes = aligned_bytes(buffer);
    range *best = NULL;
    for (range *gap = space->gaps; gap < space->gaps + space->count; gap++) {
        if (length_of(*gap) >= bytes && (!best || length_of(*gap) < length_of(*best)))
            best = gap;
    }
    int64_t *start = best ? &best->first : &space->end;
    buffer->offset = (size_t)*start;
    *start += bytes;
    space->peak = larger(space->peak, space->end);
    if (best && length_of(*best) == 0)
        *best = space->gaps[--space->count];
}

static void release(struct free_space *space, const struct buffer *buffer) {
    range freed = {(int64_t)buffer->offset, (int64_t)buffer->offset + aligned_bytes(buffer)};
    for (size_t i = space->count; i-- > 0;) {
        range *gap = &space->gaps[i];
        if (gap->last == freed.first || gap->first == freed.last) {
            freed = (range){smaller(gap->first, freed.first), larger(gap->last, freed.last)};
            *gap = space->gaps[--space->count];
        }
    }
    if (freed.last == space->end) {
        space->end = freed.first;
    } else if (space->count < MOST_GAPS) {
        space->gaps[space->count++] = freed;
    } else {
        range *narrowest = &freed;
        for (range *gap = space->gaps; gap < space->gaps + MOST_GAPS; gap++)
            narrowest = length_of(*gap) < length_of(*narrowest) ? gap : narrowest;
        *narrowest = freed;
    }
}

/* A step may have one buffer for several tensors, so each use is struck off once it is dealt with.
 */
static void visit_buffers(struct free_space *space, const struct step *step, bool has_ended) {
    for (size_t i = 0; i < step_tensor_count(step); i++) {
        struct buffer *buffer = step->inputs[i].buffer;
        if (!buffer || buffer->storage != IN_ARENA)
            continue;
        struct step **use = has_ended ? &buffer->last_use : &buffer->first_use;
        if (*use != step)
            continue;
        *use = NULL;
        if (has_ended)
            release(space, buffer);
        else
            allocate(space, buffer);
    }
}

/* Whether the step's result could take the place of this input, which nothing else needs. */
static bool is_expendable(const struct step *step, size_t place, const view *result) {
    const view *input = &step->plan->inputs[place];
    const struct buffer *buffer = step->inputs[place].buffer;
    bool suits = buffer && buffer->storage == IN_ARENA && buffer->last_use == step &&
                 buffer->bytes == td_tensor_bytes(&input->tensor) &&
                 input->tensor.dtype == result->tensor.dtype &&
                 td_same_shape(&input->tensor, &result->tensor) && view_same_strides(input, result);
    for (size_t i = 0; suits && i < step->plan->input_count; i++)
        suits = i == place || step->inputs[i].buffer != buffer;
    return suits;
}

/* Hands an input's memory on to the result, which then finds its lines in the cache. */
static void work_in_place(const struct step *step) {
    struct buffer *buffer = step->results[0].buffer;
    view result = {step->plan->results[0]};
    memcpy(result.strides, step->output_strides, sizeof result.strides);
    if (!buffer || buffer->storage != IN_ARENA || buffer->bytes != td_tensor_bytes(&result.tensor))
        return;
    for (size_t i = 0; i < step->plan->input_count; i++) {
        if (step->plan->in_place >> i & 1 && is_expendable(step, i, &result)) {
            buffer->offset = step->inputs[i].buffer->offset;
            buffer->first_use = step->inputs[i].buffer->last_use = NULL;
            return;
        }
    }
}

size_t assign_offsets(struct step *first) {
    struct free_space space = {0};
    for (const struct step *step = first; step; step = step->next) {
        if (step->plan->in_place)
            work_in_place(step);
        visit_buffers(&space, step, false);
        if (step_is_fused(step))
            continue;
        /* Fused steps run together, so all their buffers are in use until the last has ended. */
        for (const struct step *ended = step->first_fused; ended != step->next; ended = ended->next)
            visit_buffers(&space, ended, true);
    }
    return (size_t)space.peak;
}
