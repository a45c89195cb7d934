#include "server/wire/recent.h"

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
    program_release(entry->decoded.program);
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

/* Takes the bytes before the next payload from the start of `rest`, and that payload. */
static td_text next_piece(td_text *rest, const struct payload_span **spans) {
    while (*spans && (*spans)->length == 0)
        *spans = (*spans)->next;
    struct payload_span span = *spans ? **spans : (struct payload_span){0};
    td_text piece = {rest->bytes, rest->length - span.from_end};
    *rest = (td_text){piece.bytes + piece.length + span.length, span.from_end - span.length};
    *spans = span.next;
    return piece;
}

/* The length of each payload is in the skeleton, so a match has the same structure. */
static bool matches(const struct recent_request *entry, td_text body) {
    const struct payload_span *spans = entry->decoded.spans;
    for (const char *known = entry->skeleton; body.length > 0;) {
        td_text piece = next_piece(&body, &spans);
        if (memcmp(piece.bytes, known, piece.length) != 0)
            return false;
        known += piece.length;
    }
    return true;
}

const struct recent_request *recent_find(const struct recent_requests *recent, td_text body) {
    const struct recent_request *set = recent->sets[set_of(body)];
    for (const struct recent_request *entry = set; entry < set + RECENT_WAYS; entry++) {
        if (entry->length == body.length && matches(entry, body))
            return entry;
    }
    return NULL;
}

void recent_add(struct recent_requests *recent, td_text body, size_t method,
                struct decoded decoded) {
    size_t length = body.length;
    const struct payload_span *spans;
    for (spans = decoded.spans; spans; spans = spans->next)
        length -= spans->length;
    struct recent_request entry = {decoded, method, body.length,
                                   .bytes = length + decoded.program->arena.bytes};
    if (entry.bytes > RECENT_BYTES / 2 || !(entry.skeleton = malloc(length)))
        return;
    char *end = entry.skeleton;
    spans = decoded.spans;
    for (td_text rest = body; rest.length > 0;) {
        td_text piece = next_piece(&rest, &spans);
        end = mempcpy(end, piece.bytes, piece.length);
    }

    struct recent_request *set = recent->sets[set_of(body)];
    forget(recent, &set[RECENT_WAYS - 1]);
    while (recent->bytes + entry.bytes > RECENT_BYTES)
        forget_next(recent);
    memmove(set + 1, set, (RECENT_WAYS - 1) * sizeof *set);
    set[0] = entry;
    program_retain(decoded.program);
    recent->bytes += entry.bytes;
}
