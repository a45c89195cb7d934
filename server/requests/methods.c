#include "server/requests/methods.h"

#include "server/base/units.h"
#include "server/requests/compute.h"
#include "server/requests/describe.h"

static bool no_argument(const struct call *call, td_error *error) {
    return decode_fields(call->args, "args", (const char *const[]){NULL}, NULL, error);
}

static bool one_argument(const struct call *call, const char *key, const msgpack_object **field,
                         td_error *error) {
    return decode_fields(call->args, "args", (const char *const[]){key, NULL}, field, error);
}

static bool name_argument(const struct call *call, td_text *name, td_error *error) {
    const msgpack_object *field;
    return one_argument(call, "name", &field, error) && decode_name(field, "name", name, error);
}

static bool count_argument(const struct call *call, const char *key, uint64_t *count,
                           td_error *error) {
    const msgpack_object *field;
    return one_argument(call, key, &field, error) && decode_count(field, key, 0, count, error);
}

static outcome answer_nil(struct request *request) {
    msgpack_pack_nil(request_answer(request));
    return ANSWERED;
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
    describe_load(request_answer(request), request->session->service);
    return ANSWERED;
}

/* A response overdraws the budget, and this is the only one whose length has no small bound. */
static bool has_room_to_list(const struct session *session, td_error *error) {
    enum { FEW_NAMES = 64 };
    const struct service *service = session->service;
    return session->names.count + service->store.public_names.count <= FEW_NAMES ||
           service->budget.used <= service->budget.limit + MIB ||
           td_fail(error, TD_OVERLOADED, "no memory now for a list of so many names");
}

static outcome handle_list(struct request *request, const struct call *call, td_error *error) {
    if (!no_argument(call, error) || !has_room_to_list(request->session, error))
        return REFUSED;
    describe_names(request_answer(request), &request->session->names,
                   &request->session->service->store.public_names);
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
    if (!one_argument(call, "token", &field, error)) {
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
    return answer_nil(request);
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
    return answer_nil(request);
}

static outcome handle_drop(struct request *request, const struct call *call, td_error *error) {
    struct session *session = request->session;
    td_text name;
    if (!name_argument(call, &name, error) ||
        !store_drop(&session->service->store, &session->names, name, error))
        return REFUSED;
    return answer_nil(request);
}

static struct job *build_put(const struct request *request, const struct call *call,
                             td_error *error) {
    static const char *const keys[] = {"name", "tensor", NULL};
    const msgpack_object *fields[2];
    struct call storing = {.delivery = DELIVER_STORE};
    if (!decode_fields(call->args, "args", keys, fields, error) ||
        !decode_name(fields[0], "name", &storing.store, error))
        return NULL;
    return job_of_copy(&request->session->scope, "tensor", fields[1], &storing, error);
}

static outcome handle_put(struct request *request, const struct call *call, td_error *error) {
    return compute_start(request, call, build_put, error);
}

static struct job *build_get(const struct request *request, const struct call *call,
                             td_error *error) {
    return job_of_copy(&request->session->scope, "name", td_map_find(call->args, "name"), call,
                       error);
}

/* A stored tensor never changes, so it is sent inline from where it is. */
static outcome handle_get(struct request *request, const struct call *call, td_error *error) {
    struct session *session = request->session;
    td_text name;
    if (!name_argument(call, &name, error))
        return REFUSED;
    if (call->delivery != DELIVER_INLINE || call->dry_run)
        return compute_start(request, call, build_get, error);
    struct stored_tensor *entry =
        store_find(&session->service->store, &session->names, name, error);
    if (!entry || !compute_fits_inline(request, &entry->tensor, error))
        return REFUSED;
    request->output_bytes = td_tensor_bytes(&entry->tensor);
    if (!request_has_room(request))
        return WAITING;
    output_tensor(&session->output, request->id, entry, &entry->tensor);
    return ANSWERED;
}

static struct job *build_run(const struct request *request, const struct call *call,
                             td_error *error) {
    return job_of_run(&request->session->scope, call, error);
}

static outcome handle_run(struct request *request, const struct call *call, td_error *error) {
    return compute_start(request, call, build_run, error);
}

static const struct method own_methods[] = {
    [UNKNOWN_METHOD] = {.name = "unknown"},
    {.name = "run", .handle = handle_run, .ordered = true, .takes_options = true},
    {.name = "get", .handle = handle_get, .ordered = true, .takes_options = true},
    {.name = "put", .handle = handle_put, .ordered = true},
    {.name = "drop", .handle = handle_drop, .ordered = true},
    {.name = "list", .handle = handle_list, .ordered = true},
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

static struct job *build_operator(const struct request *request, const struct call *call,
                                  td_error *error) {
    return job_of_operator(&request->session->scope,
                           &operator_table[request->method - FIRST_OPERATOR], call, error);
}

static outcome handle_operator(struct request *request, const struct call *call, td_error *error) {
    return compute_start(request, call, build_operator, error);
}

size_t method_count(void) {
    return FIRST_OPERATOR + operator_count;
}

method_id method_find(td_text name) {
    const operator_row *op = operator_find(name);
    if (op)
        return FIRST_OPERATOR + (size_t)(op - operator_table);
    for (method_id id = UNKNOWN_METHOD + 1; id < FIRST_OPERATOR; id++) {
        if (td_text_is(name, own_methods[id].name))
            return id;
    }
    return UNKNOWN_METHOD;
}

const char *method_name(method_id id) {
    return id < FIRST_OPERATOR ? own_methods[id].name : operator_table[id - FIRST_OPERATOR].name;
}

const struct method *method_row(method_id id) {
    static const struct method any_operator = {
        .handle = handle_operator, .ordered = true, .takes_options = true};
    return id < FIRST_OPERATOR ? &own_methods[id] : &any_operator;
}
