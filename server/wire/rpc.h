/* A session that speaks MessagePack-RPC, and its responder. For the loop thread only. */
#pragma once

#include "server/requests/request.h"
#include "server/wire/output.h"

enum { UNAUTHENTICATED_MESSAGE_BYTES = 4096 };

struct rpc_session {
    struct session session;
    struct output output;
    descriptor_queue descriptors;
    size_t waiting_descriptors; /* that requests hold */
    bool authenticated;
    bool may_stop; /* the daemon */
};

static inline struct rpc_session *rpc_of(const struct request_head *head) {
    return CONTAINER_OF(head->session, struct rpc_session, session);
}

void rpc_init(struct rpc_session *rpc, struct service *service, bool authenticated);

bool rpc_takes_messages(const struct rpc_session *rpc);

/* Starts the response, and returns the packer for its result. */
msgpack_packer *rpc_answer(const struct request_head *head);

/* As session_end, with no further response. `fatal` may be NULL; if not, it is the last message. */
void rpc_end(struct rpc_session *rpc, const td_error *fatal);

/* Only when the session is idle. */
void rpc_destroy(struct rpc_session *rpc);
