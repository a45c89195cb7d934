/* Reading and writing what both ends put in messages.
 *
 * Readers are as lenient as the protocol: str and bin are alike, any number with a whole value is
 * an integer, and nil is absent. They take NULL for an absent object, and what they give points
 * into the message. */
#pragma once

#include "proto/tensor.h"

#include <msgpack.h>

enum { TD_PROTOCOL_VERSION = 1, TD_MAX_CHUNK_BYTES = 4 << 20 };

typedef enum { TD_REQUEST, TD_RESPONSE, TD_NOTIFICATION } td_message_kind;

typedef struct {
    td_message_kind kind;
    uint32_t id;                  /* of a request or a response */
    td_text name;                 /* of a request's method, or of a notification */
    const msgpack_object *params; /* of the same two; not checked */
    const msgpack_object *error;  /* of a response; NULL if it succeeded */
    const msgpack_object *result; /* of a response; may be a nil */
} td_envelope;

/* Fails with `protocol`. */
bool td_read_envelope(const msgpack_object *message, td_envelope *envelope, td_error *error);

bool td_read_text(const msgpack_object *object, td_text *text);

/* False for a fraction or a negative number too. */
bool td_read_unsigned(const msgpack_object *object, uint64_t *number);

/* The value of a key. NULL if it is absent or nil, or if this is no map. */
const msgpack_object *td_map_find(const msgpack_object *map, const char *key);

/* What came, for a message: "a map", "text", "nothing". */
const char *td_object_kind(const msgpack_object *object);

/* Makes a tensor without data that has passed td_tensor_check. */
bool td_read_tensor_head(const msgpack_object *dtype, const msgpack_object *shape,
                         td_tensor *tensor, td_error *error);

/* Writers report nothing: the packer's callback is to remember a failure, for one check after the
 * whole message. */

void td_write_text(msgpack_packer *packer, td_text text);
void td_write_string(msgpack_packer *packer, const char *string);

/* Opens a map with the tensor's dtype and shape. The caller writes `more_keys` entries after it. */
void td_write_tensor_head(msgpack_packer *packer, const td_tensor *tensor, size_t more_keys);

/* The whole of {dtype, shape, region, offset}. */
void td_write_shared_tensor(msgpack_packer *packer, const td_tensor *tensor, uint64_t region,
                            uint64_t offset);
