#include "server/plans/recent.h"

#include "server/base/hash.h"
#include "server/base/units.h"

#include <stdlib.h>
#include <string.h>

#define RECENT_BYTES (2 * MIB)

static size_t set_of(td_text body) {
    return hash_add(0, body.length) % RECENT_SETS;
}

static void forget(struct recent_requests *recent, struct recent_request *entry) {
    recent->bytes -= entry->bytes;
    program_release(entry->program);
    free(entry->skeleton);
    *entry = (struct recent_request){0};
}

static void forget_next(struct recent_requests *recent) {
    size_t victim = recent->next_victim++;
    forget(recent, &recent->sets[victim / RECENT_WAYS % RECENT_SETS][victim % RECENT_WAYS]);
}

void recent_clear(struct recent_requests *recent) {
    while (recent->bytes > 0)
        forget_next(recent);
}

/* Goes through the pieces of a body that lie around the elements of its inline tensors, which are
 * in the order of the operands. Start one as {body, program->operands}. */
struct skeleton_iterator {
    td_text rest;
    const struct operand *operand;
};

static inline bool next_piece(struct skeleton_iterator *iterator, td_text *piece) {
    const struct operand *operand = iterator->operand;
    while (operand && operand->tensor.data.length == 0)
        operand = operand->next;
    *piece = iterator->rest;
    piece->length -= operand ? operand->data_from_end : 0;
    size_t passed = piece->length + (operand ? operand->tensor.data.length : 0);
    iterator->rest = (td_text){piece->bytes + passed, iterator->rest.length - passed};
    iterator->operand = operand ? operand->next : NULL;
    return piece->length > 0;
}

/* The length of each tensor's data is in the skeleton, so a match has the same structure. */
bool recent_matches(const struct recent_request *entry, td_text bytes) {
    if (bytes.length < entry->length)
        return false;
    struct skeleton_iterator iterator = {{bytes.bytes, entry->length}, entry->program->operands};
    const char *kept = entry->skeleton;
    for (td_text piece; next_piece(&iterator, &piece); kept += piece.length) {
        if (memcmp(piece.bytes, kept, piece.length) != 0)
            return false;
    }
    return true;
}

const struct recent_request *recent_find(const struct recent_requests *recent, td_text body) {
    const struct recent_request *set = recent->sets[set_of(body)];
    for (const struct recent_request *entry = set; entry < set + RECENT_WAYS; entry++) {
        if (entry->program && entry->length == body.length && recent_matches(entry, body))
            return entry;
    }
    return NULL;
}

void recent_add(struct recent_requests *recent, td_text body, size_t method,
                struct program *program) {
    size_t length = body.length;
    for (const struct operand *operand = program->operands; operand; operand = operand->next)
        length -= operand->tensor.data.length;
    struct recent_request entry = {program, method, body.length,
                                   .bytes = length + program->arena.bytes};
    if (entry.bytes > RECENT_BYTES / 2 || !(entry.skeleton = malloc(length)))
        return;
    struct skeleton_iterator iterator = {body, program->operands};
    char *end = entry.skeleton;
    for (td_text piece; next_piece(&iterator, &piece);)
        end = mempcpy(end, piece.bytes, piece.length);

    struct recent_request *set = recent->sets[set_of(body)];
    forget(recent, &set[RECENT_WAYS - 1]);
    while (recent->bytes + entry.bytes > RECENT_BYTES)
        forget_next(recent);
    memmove(set + 1, set, (RECENT_WAYS - 1) * sizeof *set);
    set[0] = entry;
    program_retain(program);
    recent->bytes += entry.bytes;
}
