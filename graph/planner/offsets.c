#include "graph/planner/offsets.h"

enum { MAX_WRITTEN = MAX_RESULTS + 2 }; /* buffers, by one step */

/* A stretch of the arena that holds one buffer at a time. */
struct slot {
    size_t offset, bytes;
    size_t last_use; /* of the latest buffer */
};

typedef struct {
    struct buffer *buffer;
    size_t first_use; /* where the steps that are fused with its producer start */
    struct slot *slot;
} lifetime;

static size_t aligned_bytes(const struct buffer *buffer) {
    return (size_t)round_up((int64_t)buffer->bytes, BLOCK_ALIGNMENT);
}

static size_t end_of(const struct buffer *buffer) {
    return buffer->offset + aligned_bytes(buffer);
}

/* Lists the arena's buffers in the order in which they are first written. */
static size_t list_lifetimes(const struct step *step, lifetime *lifetimes) {
    size_t count = 0;
    for (; step; step = step->next) {
        const operand written[MAX_WRITTEN] = {step->results[0], step->results[1], step->workspace,
                                              step->packed};
        for (size_t i = 0; i < MAX_WRITTEN; i++) {
            struct buffer *buffer = written[i].buffer;
            /* Both results may lie in one concat. */
            if (buffer && buffer->storage == IN_ARENA && buffer->first_use == step &&
                (i != 1 || buffer != written[0].buffer))
                lifetimes[count++] = (lifetime){buffer, step->first_fused->index};
        }
    }
    return count;
}

/* Puts a buffer into the first gap that is wide enough. `live` is sorted by offset, and buffers
 * that were last used before step `now` leave it on the way. */
static void first_fit(struct buffer **live, struct buffer *buffer, size_t now) {
    while (*live) {
        struct buffer *other = *live;
        if (other->last_use->index < now) {
            *live = other->next;
        } else if (other->offset >= end_of(buffer)) {
            break;
        } else {
            buffer->offset = end_of(other);
            live = &other->next;
        }
    }
    buffer->next = *live;
    *live = buffer;
}

static size_t pack_tightly(const lifetime *lifetimes, size_t count) {
    struct buffer *live = NULL;
    size_t arena_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        struct buffer *buffer = lifetimes[i].buffer;
        first_fit(&live, buffer, lifetimes[i].first_use);
        arena_bytes = end_of(buffer) > arena_bytes ? end_of(buffer) : arena_bytes;
    }
    return arena_bytes;
}

/* The smallest slot that is large enough is best, and else the largest, which then grows. */
static bool fits_better(const struct slot *slot, const struct slot *other, size_t bytes) {
    return other->bytes < bytes ? slot->bytes > other->bytes
                                : slot->bytes >= bytes && slot->bytes < other->bytes;
}

/* Takes as many zeroed slots as there are buffers, and returns the size of those that it uses. */
static size_t choose_slots(lifetime *lifetimes, size_t count, struct slot *slots) {
    size_t used = 0, arena_bytes = 0;
    for (lifetime *life = lifetimes; life < lifetimes + count; life++) {
        size_t bytes = aligned_bytes(life->buffer);
        for (struct slot *slot = slots; slot < slots + used; slot++) {
            if (slot->last_use < life->first_use &&
                (!life->slot || fits_better(slot, life->slot, bytes)))
                life->slot = slot;
        }
        life->slot = life->slot ? life->slot : &slots[used++];
        life->slot->bytes = bytes > life->slot->bytes ? bytes : life->slot->bytes;
        life->slot->last_use = life->buffer->last_use->index;
    }
    for (struct slot *slot = slots; slot < slots + used; slot++) {
        slot->offset = arena_bytes;
        arena_bytes += slot->bytes;
    }
    return arena_bytes;
}

static void centre_in_slots(const lifetime *lifetimes, size_t count) {
    for (const lifetime *life = lifetimes; life < lifetimes + count; life++) {
        size_t margin = (life->slot->bytes - aligned_bytes(life->buffer)) / 2;
        life->buffer->offset = life->slot->offset + margin / BLOCK_ALIGNMENT * BLOCK_ALIGNMENT;
    }
}

static bool has_model(const struct step *step) {
    while (step && !step->origin.in_model)
        step = step->next;
    return step != NULL;
}

/* Each thread writes the same share of every tensor, and writing a line that another core holds is
 * as slow as reading one. With the buffers centred in slots, a line keeps its thread whatever the
 * tensor's size: always with two threads, and more often with more. A model may take twice the
 * memory for that. */
size_t assign_offsets(struct builder *builder) {
    size_t most = MAX_WRITTEN * builder->plan->step_count;
    lifetime *lifetimes = take_temporary(builder, most, sizeof *lifetimes);
    if (!lifetimes)
        return 0;
    size_t count = list_lifetimes(builder->first, lifetimes);
    size_t tight_bytes = pack_tightly(lifetimes, count);
    struct slot *slots =
        has_model(builder->first) ? take_temporary(builder, count, sizeof *slots) : NULL;
    size_t slot_bytes = slots ? choose_slots(lifetimes, count, slots) : SIZE_MAX;
    if (!slots || slot_bytes / 2 > tight_bytes)
        return tight_bytes;
    centre_in_slots(lifetimes, count);
    return slot_bytes;
}
