/* What the daemon's messages mean for the requests in flight. Nothing in them is trusted.
 *
 * A request whose response has come moves to REQUEST_ANSWERED. A failure here ends the connection.
 */
#pragma once

#include "client/lib/request.h"
#include "proto/message.h"

/* Elements that a message carries, and where they belong. */
typedef struct {
    td_request *request; /* NULL if it carries none */
    char *destination;   /* NULL to drop them */
    size_t size;
    bool answers; /* they are the response itself, not a chunk */
} td_payload;

/* The value in a message that holds elements, or NULL. */
const msgpack_object *td_elements_in(const td_envelope *message);

/* Acts on a message, whose elements may lack their last `missing` bytes. The caller puts those of
 * the payload in their place, and then calls td_payload_placed. */
bool td_accept(td_requests *requests, const td_envelope *message, size_t missing,
               td_payload *payload, td_error *error);

void td_payload_placed(td_requests *requests, const td_payload *payload);
