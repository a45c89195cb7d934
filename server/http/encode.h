/* The reply to an inference: its JSON, written a slice at a time, and the binary tensors after it.
 */
#pragma once

#include "server/http/outline.h"
#include "server/http/writer.h"
#include "server/jobs/buffers.h"

struct http_result {
    td_text name;
    td_tensor tensor;
    void *block; /* that holds its elements, retained */
    bool is_binary;
};

/* Zeroed, it has no results. */
struct http_encoder {
    struct writer *writer;
    struct http_result *results; /* in the outline's arena */
    size_t count;
    size_t next;         /* the result that is being written */
    size_t next_element; /* of that */
};

/* Takes a job's results, so that the job may go, and opens the JSON. */
bool http_encoder_init(struct http_encoder *encoder, struct writer *writer,
                       const struct outline *outline, const struct job *job, td_error *error);

work_status http_encode_slice(struct http_encoder *encoder, td_error *error);

void http_encoder_clear(struct http_encoder *encoder);
