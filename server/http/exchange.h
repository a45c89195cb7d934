/* An HTTP client's session, and the one request that it has at a time. It has no socket.
 *
 * An inference goes through all the stages below, and any other request straight to the last. Work
 * that grows with a body is done in slices, by exchange_work. For the loop thread only. */
#pragma once

#include "server/http/decode.h"
#include "server/http/encode.h"

typedef enum {
    STAGE_NONE,
    STAGE_RECEIVING,
    STAGE_EXPANDING,
    STAGE_DECODING,
    STAGE_COMPUTING, /* the session has its request */
    STAGE_ENCODING,
    STAGE_ANSWERED, /* with `status`, `json`, and the encoder's binary results */
} exchange_stage;

/* What the headers say of an inference's body. */
typedef struct {
    size_t length;      /* 0 if it is chunked */
    size_t json_length; /* SIZE_MAX if it is all JSON */
    bool is_compressed;
} body_format;

struct exchange {
    struct session session;
    struct request_head head;
    struct arena arena;

    exchange_stage stage;
    td_text model; /* in the arena */
    body_format format;
    struct body body;
    struct http_decoder decoder;
    struct http_encoder encoder;
    unsigned status;
    struct writer json;
};

/* Its session joins `due` when exchange_work has something to do, or when it is answered. */
void exchange_init(struct exchange *exchange, struct service *service, list *due);

/* Counts an inference, whatever becomes of it. One of the next two follows. */
void exchange_count_inference(struct exchange *exchange);

void exchange_begin_inference(struct exchange *exchange, td_text model, body_format format);

/* Answers with an error, and counts it if the request is an inference. A status of 0 stands for
 * that of the error's code. Not while it computes. */
void exchange_refuse(struct exchange *exchange, unsigned status, const td_error *error);

/* These two do nothing unless it is receiving. */
void exchange_receive(struct exchange *exchange, const char *bytes, size_t length);
void exchange_end_body(struct exchange *exchange);

/* Works for some 200 microseconds at most. */
void exchange_work(struct exchange *exchange);

/* Whether its body has arrived, and it has no answer yet. */
static inline bool exchange_is_busy(const struct exchange *exchange) {
    return exchange->stage > STAGE_RECEIVING && exchange->stage < STAGE_ANSWERED;
}

/* Makes one that is busy end soon, with `cancelled`. `reason` is a literal. */
void exchange_cancel(struct exchange *exchange, const char *reason);

/* Makes it ready for the next request. Not while it computes. */
void exchange_reset(struct exchange *exchange);

/* Likewise. */
void exchange_destroy(struct exchange *exchange);
