/* Builds programs from the args of MessagePack requests. It checks all that needs no connection. */
#pragma once

#include "server/requests/load.h"
#include "server/wire/decode.h"

/* Where the payload of an inline tensor lies in its message. */
struct payload_span {
    size_t from_end, length; /* the start is counted from the end, since ids differ in length */
    struct payload_span *next;
};

/* It serves every message that differs from its own only in the id and in the payloads. */
struct decoded {
    struct program *program;
    struct payload_span *spans; /* in the program's arena */
};

/* A program that is being decoded. The caller sets the first three fields, with a new program. */
struct decoder {
    struct decoded result;
    const struct message *message;
    td_error *error;
    struct payload_span *last_span;
    struct name_table labels, store_names; /* the `as` and `store` names so far */
};

/* After any of these, the caller finishes the program. */
bool decode_operator(struct decoder *decoder, const operator_row *op, const msgpack_object *args);
bool decode_infer(struct decoder *decoder, const msgpack_object *args);
bool decode_run(struct decoder *decoder, const msgpack_object *args);
bool decode_put(struct decoder *decoder, const msgpack_object *args);
bool decode_get(struct decoder *decoder, const msgpack_object *args);

/* Gives the program that load_new takes, and its settings. It needs no finishing. */
bool decode_load(struct decoder *decoder, const msgpack_object *args, load_settings *settings);
