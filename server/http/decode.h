/* The codec of HTTP: from an inference's whole body to its request, a slice at a time. */
#pragma once

#include "server/http/body.h"
#include "server/http/outline.h"
#include "server/requests/request.h"

struct http_decoder {
    struct body *body;
    struct outline outline;
    size_t binary_offset; /* in the body, of the next binary tensor */

    /* The second pass. */
    struct payload *payloads; /* one for each input; NULL during the first pass */
    size_t payload_count;     /* so far */
    const struct json_tensor *input;
    struct json_reader reader; /* of its data */
    char *next_element;
};

/* The JSON is the start of the body, and binary tensors are the rest. Whatever happens then,
 * http_decoder_clear follows, and the arena outlasts that. */
bool http_decoder_init(struct http_decoder *decoder, struct body *body, size_t json_length,
                       struct arena *arena, td_error *error);

work_status http_decode_slice(struct http_decoder *decoder, td_error *error);

/* Once it is done: as request_new, with its payloads filled in. */
struct request *http_decoder_request(const struct http_decoder *decoder,
                                     const struct request_head *head, td_text model,
                                     td_error *error);

/* The outline stays. It takes a zeroed one too. */
void http_decoder_clear(struct http_decoder *decoder);
