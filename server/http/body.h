/* A request's body: collected in a block as it arrives, and then expanded if it is compressed. */
#pragma once

#include "server/http/json_reader.h"
#include "server/memory/budget.h"

/* The caller sets the first three fields of a zeroed one. */
struct body {
    struct budget *budget;
    size_t limit;    /* on its length, compressed or not */
    size_t declared; /* 0 if the client has not said */

    char *block; /* with JSON_PADDING_BYTES to spare */
    size_t length;

    /* While it is being expanded. */
    struct z_stream_s *stream;
    char *compressed;
    size_t compressed_length;
};

/* Fails with too_large if a body of this length is over a limit. */
bool body_may_have(const struct body *body, size_t length, td_error *error);

bool body_add(struct body *body, const char *bytes, size_t length, td_error *error);

/* Replaces a whole body of gzip or deflate with its content. zlib's state lies in the arena. */
work_status body_expand_slice(struct body *body, struct arena *arena, td_error *error);

void body_clear(struct body *body);
