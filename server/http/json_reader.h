/* Reads JSON that lies in memory, a slice at a time, so that a long text holds up nobody. */
#pragma once

#include "graph/arena.h"
#include "proto/error.h"

/* How far a piece of work has come that is done in slices. */
typedef enum { WORK_GOES_ON, WORK_DONE, WORK_FAILED } work_status;

/* The parser may look so many bytes past the end of the text. */
enum { JSON_PADDING_BYTES = 8 };

/* Bits, so that they can form sets. */
typedef enum {
    JSON_NULL = 1,
    JSON_BOOL = 2, /* its text is "1" or "0" */
    JSON_NUMBER = 4,
    JSON_STRING = 8,
    JSON_ARRAY = 16,
    JSON_OBJECT = 32,
    JSON_KEY = 64,
    JSON_END = 128, /* of an array or an object */
} json_token;

/* The caller sets the first three fields of a zeroed one. It needs no freeing but its arena's. */
struct json_reader {
    td_text text;
    struct arena *arena;
    /* The text lasts for the call. False stops the reading, with the reader's `error` set. */
    bool (*visit)(struct json_reader *reader, json_token token, td_text text);

    td_error *error;
    size_t offset; /* of the current slice */
    struct yajl_handle_t *parser;
    void *on_no_memory; /* a jmp_buf, since yajl does not check its allocations */
};

work_status json_read_slice(struct json_reader *reader, td_error *error);

/* For `visit`: the offset just after an array's bracket. */
size_t json_position(const struct json_reader *reader);

/* For a message, such as "a string". Of a set, it names the last. */
const char *json_token_name(unsigned tokens);
