/* From a message's bytes to a call, and from its objects to values. It needs no daemon.
 *
 * What these functions give points into the message and the zone. They fail with invalid_argument
 * or too_large unless they say otherwise, and take NULL for an absent object. */
#pragma once

#include "kernels/attribute.h"
#include "kernels/view.h"
#include "proto/message.h"
#include "server/wire/input.h"

/* Clears the zone first. A dropped message gets no params. Fails with `protocol` or `overloaded`,
 * after which the connection cannot go on. */
bool decode_envelope(const struct message *message, msgpack_zone *zone, td_envelope *envelope,
                     td_error *error);

/* Reads the id of a request that starts in the usual way, and nothing after it, so the bytes need
 * not have been scanned. Returns the offset of the method's name, or 0 for any other start. */
size_t decode_id(td_text bytes, uint32_t *id);

/* Where the client wants bytes to be. */
typedef struct {
    uint64_t region, offset;
} location;

typedef enum { DELIVER_INLINE, DELIVER_STREAM, DELIVER_OUT, DELIVER_STORE } delivery;

typedef struct {
    delivery delivery;
    location out;
    uint64_t out_bytes; /* the most that may be written there */
    td_text store;
    bool dry_run, profile;
    uint64_t timeout_ms; /* 0 for none */
} call_options;

struct call {
    const msgpack_object *args; /* not checked */
    call_options options;
};

bool decode_call(const msgpack_object *params, bool takes_options, struct call *call,
                 td_error *error);

/* An absent map is an empty one. */
bool decode_map(const msgpack_object *object, const char *what, msgpack_object_map *map,
                td_error *error);

/* False for an entry that counts as absent. */
bool entry_is_present(const msgpack_object_kv *entry);

bool decode_key(const msgpack_object_kv *entry, td_text *key, td_error *error);

/* Sets each of `fields` to the value of the key in its place, or to NULL. `keys` ends with NULL.
 * `what` names the map in a message. */
bool decode_fields(const msgpack_object *object, const char *what, const char *const *keys,
                   const msgpack_object **fields, td_error *error);

/* Anything but a tensor. `items` has room for the elements of a list. */
attribute decode_attribute(const msgpack_object *object, double *items);

/* In these, `key` is for the message. */
bool decode_count(const msgpack_object *object, const char *key, int64_t least, uint64_t *count,
                  td_error *error);
bool decode_name(const msgpack_object *object, const char *key, td_text *name, td_error *error);

/* For a method with one argument, or with none if `key` is NULL. */
bool decode_only_argument(const struct call *call, const char *key, const msgpack_object **field,
                          td_error *error);
bool decode_name_argument(const struct call *call, td_text *name, td_error *error);

/* An absent one leaves `flag` as it is. */
bool decode_flag(const msgpack_object *object, const char *key, bool *flag, td_error *error);

/* A tensor as a request gives it. */
struct wire_tensor {
    enum { TENSOR_HEAD, TENSOR_INLINE, TENSOR_SHARED, TENSOR_NAMED } kind;
    td_text name; /* a named one has nothing else */
    view view;
    bool strided;      /* it is not row-major */
    range reach;       /* from its lowest byte to its highest, counted from its first element */
    td_text data;      /* of an inline one */
    location location; /* of its first element, in a region or in `data` */
};

bool decode_tensor(const msgpack_object *object, const char *key, struct wire_tensor *tensor,
                   td_error *error);

/* Puts "KEY: " before the message, and returns false. */
bool blame(const char *key, td_error *error);
