#include "server/requests/session.h"

#include "server/base/units.h"

/* Responses overdraw the budget; while it is overdrawn, a client gets only this far ahead. */
#define UNSENT_WHEN_FULL_BYTES (16 * KIB)

void session_init(struct session *session, struct service *service, bool authenticated) {
    *session = (struct session){
        .service = service,
        .authenticated = authenticated,
        .regions.totals = &service->regions,
        .context = service->common_context,
    };
    session->context.scope.own_names = &session->names;
    session->context.scope.regions = &session->regions;
    client_queue_init(&session->context.queue);
    output_init(&session->output, &service->budget);
    list_init(&session->due_link);
    list_init(&session->waiting);
    list_init(&session->running);
}

bool session_has_room_to_answer(const struct session *session) {
    const struct service *service = session->service;
    bool is_full = !budget_has_room(&service->budget, 0);
    return session->output.unsent <=
           MIN(service->max_unsent, is_full ? UNSENT_WHEN_FULL_BYTES : GIB);
}

bool session_takes_messages(const struct session *session) {
    return !session->ended && session_has_room_to_answer(session) &&
           session->waiting_descriptors < MAX_DESCRIPTORS;
}

bool session_is_backlogged(const struct session *session) {
    return session->waiting_bytes > session->service->max_unsent;
}
