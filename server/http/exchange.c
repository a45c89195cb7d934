#include "server/http/exchange.h"

#include "server/base/units.h"
#include "server/wire/methods.h"

#include <assert.h>
#include <microhttpd.h>

#define TURN_NS (200 * MICROSECOND)

static unsigned status_of(td_code code) {
    switch (code) {
    case TD_UNAUTHENTICATED:
        return MHD_HTTP_UNAUTHORIZED;
    case TD_NOT_FOUND:
        return MHD_HTTP_NOT_FOUND;
    case TD_TOO_LARGE:
        return MHD_HTTP_CONTENT_TOO_LARGE;
    case TD_UNSUPPORTED:
        return MHD_HTTP_NOT_IMPLEMENTED;
    case TD_OVERLOADED:
    case TD_SHUTTING_DOWN:
    case TD_CANCELLED:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    case TD_DEADLINE_EXCEEDED:
        return MHD_HTTP_GATEWAY_TIMEOUT;
    default:
        return MHD_HTTP_BAD_REQUEST;
    }
}

static void release_inputs(struct exchange *exchange) {
    http_decoder_clear(&exchange->decoder);
    body_clear(&exchange->body);
}

static void release_all(struct exchange *exchange) {
    release_inputs(exchange);
    http_encoder_clear(&exchange->encoder);
    writer_clear(&exchange->json);
    arena_free(&exchange->arena);
}

/* The responder. */

static struct exchange *exchange_of(const struct request_head *head) {
    return CONTAINER_OF(head->session, struct exchange, session);
}

static void send_error(const struct request_head *head, const td_error *error) {
    struct exchange *exchange = exchange_of(head);
    release_all(exchange);
    write_raw(&exchange->json, "{\"error\":");
    write_string(&exchange->json, td_text_of(error->message));
    write_raw(&exchange->json, "}");
    exchange->status = status_of(error->code);
    exchange->stage = STAGE_ANSWERED;
}

static void send_results(const struct request_head *head, const struct job *job) {
    struct exchange *exchange = exchange_of(head);
    td_error error;
    exchange->stage = STAGE_ENCODING;
    if (!http_encoder_init(&exchange->encoder, &exchange->json, &exchange->decoder.outline, job,
                           &error))
        request_refuse(head, &error);
}

/* The next request is read only once the last reply is sent. */
static size_t unsent_bytes(const struct session *session) {
    (void)session;
    return 0;
}

void exchange_init(struct exchange *exchange, struct service *service, list *due) {
    static const struct responder responder = {unsent_bytes, send_error, send_results};
    *exchange = (struct exchange){.head = {&exchange->session},
                                  .arena = {&service->budget.blocks},
                                  .json = {&service->budget}};
    session_init(&exchange->session, service, &responder, due);
}

/* The stages. */

void exchange_count_inference(struct exchange *exchange) {
    static method_id infer;
    infer = infer ? infer : method_find(td_text_of("infer"));
    exchange->head.counters = &exchange->session.service->counters.methods[infer];
    request_count(&exchange->head);
}

void exchange_refuse(struct exchange *exchange, unsigned status, const td_error *error) {
    (exchange->head.counters ? request_refuse : send_error)(&exchange->head, error);
    exchange->status = status ? status : exchange->status;
}

void exchange_begin_inference(struct exchange *exchange, td_text model, body_format format) {
    struct service *service = exchange->session.service;
    td_error error;
    exchange->stage = STAGE_RECEIVING;
    exchange->format = format;
    exchange->body = (struct body){&service->budget, service->settings->max_message, format.length};
    exchange->model =
        (td_text){arena_copy(&exchange->arena, model.bytes, model.length, 1), model.length};
    if (!exchange->model.bytes)
        exchange_refuse(exchange, 0, &(td_error){TD_OVERLOADED, "no memory now for a request"});
    else if (!body_may_have(&exchange->body, format.length, &error))
        exchange_refuse(exchange, 0, &error);
}

void exchange_receive(struct exchange *exchange, const char *bytes, size_t length) {
    td_error error;
    if (exchange->stage == STAGE_RECEIVING && !body_add(&exchange->body, bytes, length, &error))
        exchange_refuse(exchange, 0, &error);
}

static bool start_decoding(struct exchange *exchange, td_error *error) {
    size_t json_length = exchange->format.json_length;
    exchange->stage = STAGE_DECODING;
    return http_decoder_init(&exchange->decoder, &exchange->body,
                             json_length == SIZE_MAX ? exchange->body.length : json_length,
                             &exchange->arena, error);
}

void exchange_end_body(struct exchange *exchange) {
    td_error error;
    if (exchange->stage != STAGE_RECEIVING)
        return;
    exchange->head.arrived_ns = uv_hrtime();
    exchange->stage = STAGE_EXPANDING;
    bool expands = exchange->format.is_compressed && exchange->body.length > 0;
    if (!request_admit(&exchange->head, &error) || !(expands || start_decoding(exchange, &error)))
        exchange_refuse(exchange, 0, &error);
}

/* A short request is answered within request_start. */
static bool start_computing(struct exchange *exchange, td_error *error) {
    struct request *request =
        http_decoder_request(&exchange->decoder, &exchange->head, exchange->model, error);
    if (!request)
        return false;
    release_inputs(exchange);
    exchange->stage = STAGE_COMPUTING;
    request_start(request);
    return true;
}

static bool work_on_slice(struct exchange *exchange, td_error *error) {
    work_status status;
    if (exchange->stage == STAGE_EXPANDING) {
        status = body_expand_slice(&exchange->body, &exchange->arena, error);
        return status == WORK_DONE ? start_decoding(exchange, error) : status == WORK_GOES_ON;
    }
    if (exchange->stage == STAGE_DECODING) {
        status = http_decode_slice(&exchange->decoder, error);
        return status == WORK_DONE ? start_computing(exchange, error) : status == WORK_GOES_ON;
    }
    if ((status = http_encode_slice(&exchange->encoder, error)) == WORK_DONE) {
        exchange->status = MHD_HTTP_OK;
        exchange->stage = STAGE_ANSWERED;
    }
    return status != WORK_FAILED;
}

static bool has_slices(const struct exchange *exchange) {
    return exchange_is_busy(exchange) && exchange->stage != STAGE_COMPUTING;
}

void exchange_work(struct exchange *exchange) {
    uint64_t until_ns = uv_hrtime() + TURN_NS;
    td_error error;
    session_advance(&exchange->session, until_ns);
    for (bool has_time = true; has_time && has_slices(exchange);
         has_time = uv_hrtime() < until_ns) {
        if (!work_on_slice(exchange, &error))
            exchange_refuse(exchange, 0, &error);
    }
    list_remove(&exchange->session.due_link);
    if (has_slices(exchange) || session_can_advance(&exchange->session))
        session_wake(&exchange->session);
}

void exchange_cancel(struct exchange *exchange, const char *reason) {
    td_error error;
    session_cancel_all(&exchange->session, reason);
    if (has_slices(exchange)) {
        td_error_set(&error, TD_CANCELLED, "%s", reason);
        exchange_refuse(exchange, 0, &error);
        session_wake(&exchange->session);
    }
}

void exchange_reset(struct exchange *exchange) {
    assert(session_is_idle(&exchange->session));
    release_all(exchange);
    exchange->head.counters = NULL;
    exchange->stage = STAGE_NONE;
}

void exchange_destroy(struct exchange *exchange) {
    exchange_reset(exchange);
    session_destroy(&exchange->session);
}
