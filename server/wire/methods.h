/* The methods of MessagePack-RPC: the daemon's own, then the operators. For the loop thread. */
#pragma once

#include "server/wire/programs.h"
#include "server/wire/rpc.h"

/* An index into the methods. The first stands for every name that is no method's. */
typedef size_t method_id;
enum { UNKNOWN_METHOD = 0 };

/* A request's message, while it is being handled. */
struct rpc_call {
    struct request_head head;
    method_id method;
    const struct message *message;
    const msgpack_object *args; /* not checked */
    call_options options;
    int descriptor;          /* of an `attach`, until its request takes it */
    struct decoded computed; /* if it computes; the caller releases the program */
    bool is_fatal;           /* its error ends the connection */
};

struct method {
    const char *name;
    /* One of these two, for a method that never waits or that makes its own request. */
    void (*describe)(msgpack_packer *packer, const struct service *service);
    bool (*handle)(struct rpc_call *call, td_error *error);
    /* Or a request of this type, with its state read from the call. */
    const struct request_type *type;
    bool (*read)(struct rpc_call *call, void *state, td_error *error);
    /* Or a computation. With a type too, only for options that the type does not serve. */
    bool (*decode)(struct decoder *decoder, const msgpack_object *args);
    bool takes_options, takes_descriptor;
    bool before_auth, while_draining; /* when it is allowed, besides normally */
};

size_t method_count(void);
method_id method_find(td_text name);
const char *method_name(method_id id);

/* False for an internal operator, which no request has as its method. */
bool method_is_public(method_id id);

/* All operators share one row. */
const struct method *method_row(method_id id);

/* Answers the call, or starts its request. If this fails, the caller refuses it. */
bool method_call(struct rpc_call *call, td_error *error);

/* The same for a call whose program is known already. */
bool method_compute(const struct rpc_call *call, struct decoded decoded, td_error *error);
