#include "server/wire/list.h"

#include "server/base/units.h"

#include <string.h>

enum { NAMES_A_SLICE = 1024, FEW_NAMES = 64 };

/* How far a list has come. */
struct listing {
    struct output draft; /* the entries so far */
    size_t entry_count;
    bool in_public; /* the connection's own names come first */
    char last_name[MAX_NAME_BYTES];
    size_t last_length;
};

/* NULL at the end. */
static const struct stored_tensor *advance(struct listing *listing, const struct session *session) {
    td_text last = {listing->last_name, listing->last_length};
    const struct stored_tensor *next =
        listing->in_public ? NULL : stored_after(&session->names, last);
    if (!next) {
        last.length = listing->in_public ? last.length : 0;
        listing->in_public = true;
        next = stored_after(&session->service->store.public_names, last);
    }
    if (next) {
        listing->last_length = next->name.text.length;
        memcpy(listing->last_name, next->name.text.bytes, listing->last_length);
    }
    return next;
}

/* Returns whether it was the last. */
static bool pack_slice(struct listing *listing, const struct session *session) {
    for (int i = 0; i < NAMES_A_SLICE; i++) {
        const struct stored_tensor *stored = advance(listing, session);
        if (!stored)
            return true;
        td_write_text(&listing->draft.packer, stored->name.text);
        td_write_tensor_head(&listing->draft.packer, &stored->tensor, 0);
        listing->entry_count++;
    }
    return false;
}

/* A list must work when memory is full, so it overdraws the budget; but a long one only while
 * others have hardly done so. */
static bool has_room(const struct listing *listing, const struct session *session) {
    const struct service *service = session->service;
    return session->names.count + service->store.public_names.count <= FEW_NAMES ||
           budget_used(&service->budget) <=
               service->budget.limit + MIB + output_cost(&listing->draft);
}

static outcome go_on_listing(struct request *request, td_error *error) {
    struct listing *listing = request->state;
    const struct session *session = request->head.session;
    if (!listing->draft.budget)
        output_init(&listing->draft, &session->service->budget);
    bool goes_on = has_room(listing, session);
    bool is_whole = goes_on && pack_slice(listing, session);
    if (!goes_on || listing->draft.starved) {
        td_error_set(error, TD_OVERLOADED, "no memory now for a list of so many names");
        return REFUSED;
    }
    if (!is_whole)
        return WAITING;
    msgpack_pack_map(rpc_answer(&request->head), listing->entry_count);
    output_append(&rpc_of(&request->head)->output, &listing->draft);
    return ANSWERED;
}

static void clear_listing(struct request *request) {
    struct listing *listing = request->state;
    if (listing->draft.budget)
        output_clear(&listing->draft);
}

const struct request_type list_type = {sizeof(struct listing), go_on_listing,
                                       .clear = clear_listing};
