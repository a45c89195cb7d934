#include "server/wire/codec.h"

#include "server/base/disposal.h"
#include "server/base/units.h"
#include "server/wire/methods.h"

#include <stdlib.h>

/* The objects of a whole network's `run` fit, so decoding seldom allocates. */
#define ZONE_BYTES (256 * KIB)

struct codec *codec_new(void) {
    struct codec *codec = calloc(1, sizeof *codec);
    if (codec && msgpack_zone_init(&codec->zone, ZONE_BYTES))
        return codec;
    free(codec);
    return NULL;
}

void codec_free(struct codec *codec) {
    if (!codec)
        return;
    recent_clear(&codec->recent);
    msgpack_zone_destroy(&codec->zone);
    free(codec);
}

static bool admit(const struct rpc_call *call, td_text method_name, td_error *error) {
    const struct method *method = method_row(call->method);
    size_t dropped = call->message->dropped_length;
    size_t limit = call->head.session->service->budget.limit;
    if (!rpc_of(&call->head)->authenticated && !method->before_auth)
        return td_fail(error, TD_UNAUTHENTICATED, "call auth with the token first");
    if (!method->while_draining && !request_admit(&call->head, error))
        return false;
    if (request_find(call->head.session, call->head.id))
        return td_fail(error, TD_INVALID_ARGUMENT, "the id %u is still in flight", call->head.id);
    if (dropped && input_cost(dropped) > limit)
        return td_fail(error, TD_TOO_LARGE,
                       "a request of %zu bytes is over the memory limit of %zu", dropped, limit);
    if (dropped)
        return td_fail(error, TD_OVERLOADED, "no memory now for a request of %zu bytes", dropped);
    return call->method != UNKNOWN_METHOD ||
           td_fail(error, TD_UNKNOWN_METHOD, "there is no method %s", td_quote(method_name).string);
}

/* `body` is the message after its id, or empty if the id has an unusual form. */
static bool decode_and_call(struct codec *codec, struct rpc_call *call,
                            const msgpack_object *params, td_text body, td_error *error) {
    bool works = decode_params(params, method_row(call->method)->takes_options, &call->args,
                               &call->options, error) &&
                 method_call(call, error);
    if (works && call->computed.program && body.length > 0)
        recent_add(&codec->recent, body, call->method, call->computed);
    program_release(call->computed.program);
    return works;
}

bool codec_handle(struct codec *codec, struct rpc_session *rpc, const struct message *message,
                  td_error *error) {
    td_envelope envelope = {TD_REQUEST};
    size_t offset = message->dropped_length
                        ? 0
                        : decode_id((td_text){message->bytes, message->length}, &envelope.id);
    td_text body = {message->bytes + offset, offset ? message->length - offset : 0};
    const struct recent_request *recent = offset ? recent_find(&codec->recent, body) : NULL;
    if (!recent && !decode_envelope(message, &codec->zone, &envelope, error))
        return false;
    if (envelope.kind == TD_NOTIFICATION)
        return true;
    method_id method = recent ? recent->method : method_find(envelope.name);
    struct rpc_call call = {
        {&rpc->session, envelope.id, &rpc->session.service->counters.methods[method], uv_hrtime()},
        method,
        message,
        .descriptor = method_row(method)->takes_descriptor ? descriptors_pop(&rpc->descriptors)
                                                           : NO_DESCRIPTOR};
    request_count(&call.head);
    bool works = admit(&call, envelope.name, error) &&
                 (recent ? method_compute(&call, recent->decoded, error)
                         : decode_and_call(codec, &call, envelope.params, body, error));
    dispose_of_descriptor(call.descriptor);
    if (!works && !call.is_fatal)
        request_refuse(&call.head, error);
    return !call.is_fatal;
}
