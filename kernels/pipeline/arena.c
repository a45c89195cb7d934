/* Lays out intermediates and workspaces in one arena, reusing each after its last reader. */
#include "kernels/pipeline/steps.h"

static size_t aligned_bytes(int64_t bytes) {
    return (size_t)round_up(bytes, PIPELINE_ALIGNMENT);
}

/* Puts a block into the first gap that is wide enough, and returns its end. Blocks that were last
 * used before step `now` leave the list on the way. */
static size_t insert_block(block **link, block *piece, size_t now) {
    if (piece->bytes == 0)
        return 0;
    while (*link) {
        block *other = *link;
        if (other->last_use < now) {
            *link = other->next;
        } else if (other->offset - piece->offset >= piece->bytes) {
            break;
        } else {
            piece->offset = other->offset + other->bytes;
            link = &other->next;
        }
    }
    piece->next = *link;
    *link = piece;
    return piece->offset + piece->bytes;
}

size_t lay_out_arena(pipeline *line) {
    block *in_use = NULL;
    size_t arena_bytes = 0;
    for (size_t index = 0; index < line->count; index++) {
        step *self = &line->steps[index];
        if (!self->kept && self->joint == JOINT_NONE)
            self->result.bytes = aligned_bytes((int64_t)td_tensor_bytes(&self->plan.results[0]));
        self->work.bytes = aligned_bytes(self->plan.workspace_bytes) +
                           (self->form_kept ? 0 : aligned_bytes(self->plan.packed.bytes));

        block *pieces[] = {&self->result, &self->work};
        for (int i = 0; i < 2; i++) {
            size_t end = insert_block(&in_use, pieces[i], self->first_joined);
            arena_bytes = end > arena_bytes ? end : arena_bytes;
        }
    }
    return arena_bytes;
}
