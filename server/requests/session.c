#include "server/requests/session.h"

#include "server/base/units.h"
#include "server/requests/compute.h"

#include <assert.h>

/* A session that has ended drops its names over as many turns as that takes. */
enum { NAMES_A_TURN = 1024 };

/* Responses overdraw the budget; while it is overdrawn, a client gets only this far ahead. */
#define UNSENT_WHEN_FULL_BYTES (16 * KIB)

void session_init(struct session *session, struct service *service,
                  const struct responder *responder, list *due) {
    *session = (struct session){
        .service = service,
        .responder = responder,
        .due = due,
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

static struct request *request_at(list *link) {
    return CONTAINER_OF(link, struct request, link);
}

static struct request *next_to_start(const struct session *session) {
    if (list_is_empty(&session->waiting) || session->held_back ||
        !session_has_room_to_answer(session))
        return NULL;
    struct request *first = request_at(session->waiting.next);
    return list_is_empty(&first->waiter.link) && request_has_room(first) ? first : NULL;
}

void session_advance(struct session *session, uint64_t until_ns) {
    if (session->ended)
        store_drop_some(&session->service->store, &session->names, NAMES_A_TURN);
    LIST_EACH (link, &session->running) {
        if (compute_can_resume(request_at(link)))
            compute_resume(request_at(link));
    }
    for (struct request *next; (next = next_to_start(session));) {
        request_start(next);
        if (uv_hrtime() >= until_ns)
            break;
    }
}

bool session_can_advance(const struct session *session) {
    LIST_EACH (link, &session->running) {
        if (compute_can_resume(request_at(link)))
            return true;
    }
    return next_to_start(session) || (session->ended && session->names.count > 0);
}

void session_cancel_all(struct session *session, const char *reason) {
    LIST_EACH (link, &session->running)
        request_cancel(request_at(link), TD_CANCELLED, reason);
    LIST_EACH (link, &session->waiting)
        request_cancel(request_at(link), TD_CANCELLED, reason);
}

void session_end(struct session *session) {
    session->ended = true;
    session_cancel_all(session, "the connection has ended");
    store_drop_some(&session->service->store, &session->names, NAMES_A_TURN);
}

void session_destroy(struct session *session) {
    assert(session_is_idle(session));
    store_drop_some(&session->service->store, &session->names, SIZE_MAX);
    regions_clear(&session->regions);
    list_remove(&session->due_link);
}

bool sessions_collect(struct service *service) {
    bool any = false;
    for (struct job *job; (job = scheduler_collect(&service->scheduler)); any = true)
        compute_collect(job->owner);
    return any;
}
