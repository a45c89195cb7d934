/* From a message's bytes to a call, and from its objects to values. It needs no daemon.
 *
 * What these functions give points into the message and the zone. They fail with invalid_argument
 * or too_large unless they say otherwise, and take NULL for an absent object. */
#pragma once

#include "proto/message.h"
#include "server/plans/program.h"
#include "server/wire/input.h"

/* Clears the zone first. A dropped message gets no params. Fails with `protocol` or `overloaded`,
 * after which the connection cannot go on. */
bool decode_envelope(const struct message *message, msgpack_zone *zone, td_envelope *envelope,
                     td_error *error);

/* Reads the id of a request that starts in the usual way. Returns the offset of the method's name,
 * or 0 for any other start. */
size_t decode_id(td_text bytes, uint32_t *id);

/* `args` is not checked. Both results start zeroed. */
bool decode_params(const msgpack_object *params, bool takes_options, const msgpack_object **args,
                   call_options *options, td_error *error);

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
bool decode_only_argument(const msgpack_object *args, const char *key, const msgpack_object **field,
                          td_error *error);

/* An absent one leaves `flag` as it is. */
bool decode_flag(const msgpack_object *object, const char *key, bool *flag, td_error *error);

/* `data` gets the payload of an inline one. */
bool decode_tensor(const msgpack_object *object, const char *key, struct operand *tensor,
                   td_text *data, td_error *error);
