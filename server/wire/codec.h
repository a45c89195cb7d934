/* From a MessagePack-RPC message to its request. All sessions share one codec, on the loop thread.
 */
#pragma once

#include "server/wire/recent.h"
#include "server/wire/rpc.h"

struct codec {
    struct recent_requests recent;
    msgpack_zone zone; /* the objects of the one message that is being handled */
    char landing[LANDING_BYTES];
};

/* NULL without memory. */
struct codec *codec_new(void);

/* Takes NULL too. */
void codec_free(struct codec *codec);

/* False if the connection cannot go on. The caller then ends the session with that error. */
bool codec_handle(struct codec *codec, struct rpc_session *rpc, const struct message *message,
                  td_error *error);
