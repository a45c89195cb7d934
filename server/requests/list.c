#include "server/requests/list.h"

#include "server/base/units.h"

#include <string.h>

enum { NAMES_A_SLICE = 1024, FEW_NAMES = 64 };

/* How far a list has come. It is a block. */
struct list_cursor {
    bool in_public; /* the connection's own names come first */
    char last_name[MAX_NAME_BYTES];
    size_t last_length;
    size_t entry_count;
};

static bool start(struct request *request) {
    struct budget *budget = &request->session->service->budget;
    request->draft = budget_overdraw(budget, sizeof *request->draft);
    if (request->draft)
        output_init(request->draft, budget);
    request->cursor = budget_overdraw(budget, sizeof *request->cursor);
    if (request->cursor)
        *request->cursor = (struct list_cursor){0};
    return request->draft && request->cursor;
}

/* NULL at the end. */
static const struct stored_tensor *advance(struct list_cursor *cursor,
                                           const struct session *session) {
    td_text last = {cursor->last_name, cursor->last_length};
    const struct stored_tensor *next =
        cursor->in_public ? NULL : stored_after(&session->names, last);
    if (!next) {
        last.length = cursor->in_public ? last.length : 0;
        cursor->in_public = true;
        next = stored_after(&session->service->store.public_names, last);
    }
    if (next) {
        cursor->last_length = next->name.text.length;
        memcpy(cursor->last_name, next->name.text.bytes, cursor->last_length);
    }
    return next;
}

/* Returns whether it was the last. */
static bool pack_slice(const struct request *request) {
    for (int i = 0; i < NAMES_A_SLICE; i++) {
        const struct stored_tensor *stored = advance(request->cursor, request->session);
        if (!stored)
            return true;
        td_write_text(&request->draft->packer, stored->name.text);
        td_write_tensor_head(&request->draft->packer, &stored->tensor, 0);
        request->cursor->entry_count++;
    }
    return false;
}

/* A list must work when memory is full, so it overdraws the budget; but a long one only while
 * others have hardly done so. */
static bool has_room(const struct request *request) {
    const struct session *session = request->session;
    const struct service *service = session->service;
    return session->names.count + service->store.public_names.count <= FEW_NAMES ||
           budget_used(&service->budget) <=
               service->budget.limit + MIB + output_cost(request->draft);
}

outcome handle_list(struct request *request, const struct call *call, td_error *error) {
    const msgpack_object *field;
    bool all; /* It has no effect. */
    if (!decode_only_argument(call, "all", &field, error) ||
        !decode_flag(field, "all", &all, error))
        return REFUSED;
    bool goes_on = (request->cursor || start(request)) && has_room(request);
    bool is_whole = goes_on && pack_slice(request);
    if (!goes_on || request->draft->starved) {
        td_error_set(error, TD_OVERLOADED, "no memory now for a list of so many names");
        return REFUSED;
    }
    if (!is_whole)
        return WAITING;
    msgpack_pack_map(request_answer(request), request->cursor->entry_count);
    output_append(&request->session->output, request->draft);
    return ANSWERED;
}
