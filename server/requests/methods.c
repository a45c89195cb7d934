#include "server/requests/methods.h"

#include "server/base/units.h"
#include "server/requests/compute.h"
#include "server/requests/describe.h"
#include "server/requests/list.h"
#include "server/requests/load.h"

static bool no_argument(const struct call *call, td_error *error) {
    return decode_only_argument(call, NULL, NULL, error);
}

static bool count_argument(const struct call *call, const char *key, uint64_t *count,
                           td_error *error) {
    const msgpack_object *field;
    return decode_only_argument(call, key, &field, error) &&
           decode_count(field, key, 0, count, error);
}

static outcome handle_ping(struct request *request, const struct call *call, td_error *error) {
    if (!no_argument(call, error))
        return REFUSED;
    td_write_string(request_answer(request), "pong");
    return ANSWERED;
}

static outcome handle_info(struct request *request, const struct call *call, td_error *error) {
    if (!no_argument(call, error))
        return REFUSED;
    describe_daemon(request_answer(request), request->session->service);
    return ANSWERED;
}

static outcome handle_ops(struct request *request, const struct call *call, td_error *error) {
    if (!no_argument(call, error))
        return REFUSED;
    describe_operators(request_answer(request));
    return ANSWERED;
}

static outcome handle_stats(struct request *request, const struct call *call, td_error *error) {
    if (!no_argument(call, error))
        return REFUSED;
    describe_stats(request_answer(request), request->session->service);
    return ANSWERED;
}

/* A response overdraws the budget, and this one has no small bound on its length. */
static outcome handle_models(struct request *request, const struct call *call, td_error *error) {
    const struct service *service = request->session->service;
    if (!no_argument(call, error))
        return REFUSED;
    if (service->registry.count > 0 &&
        budget_used(&service->budget) > service->budget.limit + MIB) {
        td_error_set(error, TD_OVERLOADED, "no memory now for a list of so many models");
        return REFUSED;
    }
    describe_models(request_answer(request), &service->registry);
    return ANSWERED;
}

/* Its time depends on the length of what was given, and on nothing of the token. */
static bool is_token(const struct settings *settings, td_text given) {
    volatile size_t difference = given.length ^ settings->token_length;
    for (size_t i = 0; i < MIN(given.length, sizeof settings->token); i++)
        difference |= (unsigned char)(given.bytes[i] ^ settings->token[i]);
    return difference == 0;
}

static outcome handle_auth(struct request *request, const struct call *call, td_error *error) {
    const struct settings *settings = request->session->service->settings;
    const msgpack_object *field;
    td_text token;
    if (!decode_only_argument(call, "token", &field, error)) {
        /* The usual message quotes an unknown key, which here may be the token. */
        td_error_set(error, TD_INVALID_ARGUMENT, "expected a map of token alone for args");
        return REFUSED;
    }
    if (!td_read_text(field, &token)) {
        td_error_set(error, TD_INVALID_ARGUMENT, "token: expected text, got %s",
                     td_object_kind(field));
        return REFUSED;
    }
    if (settings->token_length > 0 && !is_token(settings, token)) {
        td_error_set(error, TD_UNAUTHENTICATED, "the token is wrong");
        return FATAL;
    }
    request->session->authenticated = true;
    return request_answer_nil(request);
}

static outcome handle_cancel(struct request *request, const struct call *call, td_error *error) {
    uint64_t id;
    if (!count_argument(call, "id", &id, error))
        return REFUSED;
    struct request *target = id <= UINT32_MAX ? request_find(request->session, (uint32_t)id) : NULL;
    (target ? msgpack_pack_true : msgpack_pack_false)(request_answer(request));
    if (target)
        request_cancel(target, TD_CANCELLED, "the client cancelled the request");
    return ANSWERED;
}

static outcome handle_attach(struct request *request, const struct call *call, td_error *error) {
    const struct region *region;
    if (!no_argument(call, error) ||
        !(region = regions_attach(&request->session->regions, request->descriptor, error)))
        return REFUSED;
    describe_region(request_answer(request), region);
    return ANSWERED;
}

static outcome handle_detach(struct request *request, const struct call *call, td_error *error) {
    uint64_t number;
    const struct region *region;
    if (!count_argument(call, "region", &number, error) ||
        !(region = regions_find(&request->session->regions, number, error)))
        return REFUSED;
    request->region_slots = UINT64_C(1) << region->slot;
    if (!request_has_room(request))
        return WAITING;
    regions_detach(&request->session->regions, region);
    return request_answer_nil(request);
}

static outcome handle_drop(struct request *request, const struct call *call, td_error *error) {
    struct session *session = request->session;
    td_text name;
    if (!decode_name_argument(call, &name, error) ||
        !store_drop(&session->service->store, &session->names, name, error))
        return REFUSED;
    return request_answer_nil(request);
}

static outcome handle_put(struct request *request, const struct call *call, td_error *error) {
    return compute_start_new(request, program_of_put(call, &request->message, error), error);
}

/* A stored tensor never changes, so it is sent inline from where it is. */
static outcome handle_get(struct request *request, const struct call *call, td_error *error) {
    struct session *session = request->session;
    td_text name;
    if (!decode_name_argument(call, &name, error))
        return REFUSED;
    if (call->options.delivery != DELIVER_INLINE || call->options.dry_run || call->options.profile)
        return compute_start_new(request, program_of_get(call, &request->message, error), error);
    struct stored_tensor *stored =
        store_find(&session->service->store, &session->names, name, error);
    if (!stored || !compute_fits_inline(request, td_tensor_bytes(&stored->tensor), error))
        return REFUSED;
    request->output_bytes = td_tensor_bytes(&stored->tensor);
    if (!request_has_room(request))
        return WAITING;
    request_answer(request);
    output_tensor(&session->output, stored, &stored->tensor, stored->tensor.data);
    return ANSWERED;
}

static outcome handle_run(struct request *request, const struct call *call, td_error *error) {
    return compute_start_new(request, program_of_run(call, &request->message, error), error);
}

static outcome handle_infer(struct request *request, const struct call *call, td_error *error) {
    return compute_start_new(request, program_of_infer(call, &request->message, error), error);
}

static const struct method own_methods[] = {
    [UNKNOWN_METHOD] = {.name = "unknown"},
    {.name = "run", .handle = handle_run, .ordered = true, .takes_options = true},
    {.name = "infer", .handle = handle_infer, .ordered = true, .takes_options = true},
    {.name = "get", .handle = handle_get, .ordered = true, .takes_options = true},
    {.name = "put", .handle = handle_put, .ordered = true},
    {.name = "drop", .handle = handle_drop, .ordered = true},
    {.name = "list", .handle = handle_list, .ordered = true},
    {.name = "load", .handle = handle_load, .ordered = true, .takes_options = true},
    {.name = "unload", .handle = handle_unload, .ordered = true},
    {.name = "models", .handle = handle_models, .ordered = true},
    {.name = "attach", .handle = handle_attach, .ordered = true, .takes_descriptor = true},
    {.name = "detach", .handle = handle_detach, .ordered = true},
    {.name = "auth", .handle = handle_auth, .before_auth = true},
    {.name = "cancel", .handle = handle_cancel, .while_draining = true},
    {.name = "ping", .handle = handle_ping},
    {.name = "info", .handle = handle_info},
    {.name = "ops", .handle = handle_ops},
    {.name = "stats", .handle = handle_stats},
};
enum { FIRST_OPERATOR = LENGTH_OF(own_methods) };

static outcome handle_operator(struct request *request, const struct call *call, td_error *error) {
    const operator_row *op = &operator_table[request->method - FIRST_OPERATOR];
    return compute_start_new(request, program_of_operator(op, call, &request->message, error),
                             error);
}

size_t method_count(void) {
    return FIRST_OPERATOR + OPERATOR_COUNT;
}

method_id method_find(td_text name) {
    const operator_row *op = operator_find(name);
    if (op && operator_is_public(op))
        return FIRST_OPERATOR + (size_t)(op - operator_table);
    for (method_id id = UNKNOWN_METHOD + 1; id < FIRST_OPERATOR; id++) {
        if (td_text_is(name, own_methods[id].name))
            return id;
    }
    return UNKNOWN_METHOD;
}

bool method_is_public(method_id id) {
    return id < FIRST_OPERATOR || operator_is_public(&operator_table[id - FIRST_OPERATOR]);
}

const char *method_name(method_id id) {
    return id < FIRST_OPERATOR ? own_methods[id].name : operator_table[id - FIRST_OPERATOR].name;
}

const struct method *method_row(method_id id) {
    static const struct method any_operator = {
        .handle = handle_operator, .ordered = true, .takes_options = true};
    return id < FIRST_OPERATOR ? &own_methods[id] : &any_operator;
}
