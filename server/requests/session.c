#include "server/requests/session.h"

#include "server/base/units.h"

/* Responses overdraw the budget; while it is overdrawn, a client gets only this far ahead. */
#define UNSENT_WHEN_FULL_BYTES (16 * KIB)

void session_init(struct session *session, struct service *service,
                  const struct responder *responder) {
    *session = (struct session){
        .service = service,
        .responder = responder,
        .regions.totals = &service->regions,
        .context = service->common_context,
    };
    session->context.own_names = &session->names;
    session->context.regions = &session->regions;
    client_queue_init(&session->context.queue);
    list_init(&session->due_link);
    list_init(&session->waiting);
    list_init(&session->running);
}

bool session_has_room_to_answer(const struct session *session) {
    const struct service *service = session->service;
    bool is_full = !budget_has_room(&service->budget, 0);
    return session_unsent_bytes(session) <=
           MIN(service->max_unsent, is_full ? UNSENT_WHEN_FULL_BYTES : GIB);
}
