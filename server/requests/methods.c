#include "server/requests/methods.h"

#include "server/base/units.h"
#include "server/requests/compute.h"
#include "server/requests/describe.h"

static bool no_argument(const call *decoded, td_error *error) {
    return decode_fields(decoded->args, "args", (const char *const[]){NULL}, NULL, error);
}

static bool one_argument(const call *decoded, const char *key, const msgpack_object **field,
                         td_error *error) {
    return decode_fields(decoded->args, "args", (const char *const[]){key, NULL}, field, error);
}

static bool name_argument(const call *decoded, td_text *name, td_error *error) {
    const msgpack_object *field;
    return one_argument(decoded, "name", &field, error) && decode_name(field, "name", name, error);
}

static bool count_argument(const call *decoded, const char *key, uint64_t *count, td_error *error) {
    const msgpack_object *field;
    return one_argument(decoded, key, &field, error) && decode_count(field, key, 0, count, error);
}

static outcome answer_nil(request *asked) {
    msgpack_pack_nil(request_answer(asked));
    return ANSWERED;
}

static outcome handle_ping(request *asked, const call *decoded, td_error *error) {
    if (!no_argument(decoded, error))
        return REFUSED;
    td_write_string(request_answer(asked), "pong");
    return ANSWERED;
}

static outcome handle_info(request *asked, const call *decoded, td_error *error) {
    if (!no_argument(decoded, error))
        return REFUSED;
    describe_daemon(request_answer(asked), asked->session->service);
    return ANSWERED;
}

static outcome handle_ops(request *asked, const call *decoded, td_error *error) {
    if (!no_argument(decoded, error))
        return REFUSED;
    describe_operators(request_answer(asked));
    return ANSWERED;
}

static outcome handle_stats(request *asked, const call *decoded, td_error *error) {
    if (!no_argument(decoded, error))
        return REFUSED;
    describe_load(request_answer(asked), asked->session->service);
    return ANSWERED;
}

/* A response overdraws the budget, and this is the only one whose length has no small bound. */
static bool has_room_to_list(const session *client, td_error *error) {
    enum { FEW_NAMES = 64 };
    const service *shared = client->service;
    return client->names.count + shared->store.public_names.count <= FEW_NAMES ||
           shared->memory.used <= shared->memory.limit + MIB ||
           td_fail(error, TD_OVERLOADED, "no memory now for a list of so many names");
}

static outcome handle_list(request *asked, const call *decoded, td_error *error) {
    if (!no_argument(decoded, error) || !has_room_to_list(asked->session, error))
        return REFUSED;
    describe_names(request_answer(asked), &asked->session->names,
                   &asked->session->service->store.public_names);
    return ANSWERED;
}

/* Its time depends on the length of what was given, and on nothing of the token. */
static bool is_token(const settings *chosen, td_text given) {
    volatile size_t difference = given.length ^ chosen->token_length;
    for (size_t i = 0; i < MIN(given.length, sizeof chosen->token); i++)
        difference |= (unsigned char)(given.bytes[i] ^ chosen->token[i]);
    return difference == 0;
}

static outcome handle_auth(request *asked, const call *decoded, td_error *error) {
    const settings *chosen = asked->session->service->settings;
    const msgpack_object *field;
    td_text token;
    if (!one_argument(decoded, "token", &field, error)) {
        /* The usual message quotes an unknown key, which here may be the token. */
        td_error_set(error, TD_INVALID_ARGUMENT, "expected a map of token alone for args");
        return REFUSED;
    }
    if (!td_read_text(field, &token)) {
        td_error_set(error, TD_INVALID_ARGUMENT, "token: expected text, got %s",
                     td_object_kind(field));
        return REFUSED;
    }
    if (chosen->token_length > 0 && !is_token(chosen, token)) {
        td_error_set(error, TD_UNAUTHENTICATED, "the token is wrong");
        return FATAL;
    }
    asked->session->authenticated = true;
    return answer_nil(asked);
}

static outcome handle_cancel(request *asked, const call *decoded, td_error *error) {
    uint64_t id;
    if (!count_argument(decoded, "id", &id, error))
        return REFUSED;
    request *target = id <= UINT32_MAX ? request_find(asked->session, (uint32_t)id) : NULL;
    (target ? msgpack_pack_true : msgpack_pack_false)(request_answer(asked));
    if (target)
        request_cancel(target, TD_CANCELLED, "the client cancelled the request");
    return ANSWERED;
}

static outcome handle_attach(request *asked, const call *decoded, td_error *error) {
    const region *mapped;
    if (!no_argument(decoded, error) ||
        !(mapped = regions_attach(&asked->session->regions, asked->descriptor, error)))
        return REFUSED;
    describe_region(request_answer(asked), mapped);
    return ANSWERED;
}

static outcome handle_detach(request *asked, const call *decoded, td_error *error) {
    uint64_t number;
    const region *mapped;
    if (!count_argument(decoded, "region", &number, error) ||
        !(mapped = regions_find(&asked->session->regions, number, error)))
        return REFUSED;
    asked->region_slots = UINT64_C(1) << mapped->slot;
    if (!request_has_room(asked))
        return WAITING;
    regions_detach(&asked->session->regions, mapped);
    return answer_nil(asked);
}

static outcome handle_drop(request *asked, const call *decoded, td_error *error) {
    session *client = asked->session;
    td_text name;
    if (!name_argument(decoded, &name, error) ||
        !store_drop(&client->service->store, &client->names, name, error))
        return REFUSED;
    return answer_nil(asked);
}

static job *build_put(const request *asked, const call *decoded, td_error *error) {
    static const char *const keys[] = {"name", "tensor", NULL};
    const msgpack_object *fields[2];
    call storing = {.delivery = DELIVER_STORE};
    if (!decode_fields(decoded->args, "args", keys, fields, error) ||
        !decode_name(fields[0], "name", &storing.store, error))
        return NULL;
    return job_of_copy(&asked->session->scope, "tensor", fields[1], &storing, error);
}

static outcome handle_put(request *asked, const call *decoded, td_error *error) {
    return compute_start(asked, decoded, build_put, error);
}

static job *build_get(const request *asked, const call *decoded, td_error *error) {
    return job_of_copy(&asked->session->scope, "name", td_map_find(decoded->args, "name"), decoded,
                       error);
}

/* A stored tensor never changes, so it is sent inline from where it is. */
static outcome handle_get(request *asked, const call *decoded, td_error *error) {
    session *client = asked->session;
    td_text name;
    if (!name_argument(decoded, &name, error))
        return REFUSED;
    if (decoded->delivery != DELIVER_INLINE || decoded->dry_run)
        return compute_start(asked, decoded, build_get, error);
    stored *entry = store_find(&client->service->store, &client->names, name, error);
    if (!entry || !compute_fits_inline(asked, &entry->tensor, error))
        return REFUSED;
    asked->output_bytes = td_tensor_bytes(&entry->tensor);
    if (!request_has_room(asked))
        return WAITING;
    output_tensor(&client->output, asked->id, entry, &entry->tensor);
    return ANSWERED;
}

static job *build_run(const request *asked, const call *decoded, td_error *error) {
    return job_of_run(&asked->session->scope, decoded, error);
}

static outcome handle_run(request *asked, const call *decoded, td_error *error) {
    return compute_start(asked, decoded, build_run, error);
}

static const method own_methods[] = {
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

static job *build_operator(const request *asked, const call *decoded, td_error *error) {
    return job_of_operator(&asked->session->scope, &operator_table[asked->method - FIRST_OPERATOR],
                           decoded, error);
}

static outcome handle_operator(request *asked, const call *decoded, td_error *error) {
    return compute_start(asked, decoded, build_operator, error);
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

const method *method_row(method_id id) {
    static const method any_operator = {
        .handle = handle_operator, .ordered = true, .takes_options = true};
    return id < FIRST_OPERATOR ? &own_methods[id] : &any_operator;
}
