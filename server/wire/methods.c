#include "server/wire/methods.h"

#include "server/base/disposal.h"
#include "server/base/units.h"
#include "server/requests/compute.h"
#include "server/wire/describe.h"
#include "server/wire/list.h"

#include <string.h>

static bool no_argument(const struct rpc_call *call, td_error *error) {
    return decode_only_argument(call->args, NULL, NULL, error);
}

static bool count_argument(const struct rpc_call *call, const char *key, uint64_t *count,
                           td_error *error) {
    const msgpack_object *field;
    return decode_only_argument(call->args, key, &field, error) &&
           decode_count(field, key, 0, count, error);
}

static outcome answer_nil(const struct request_head *head) {
    msgpack_pack_nil(rpc_answer(head));
    return ANSWERED;
}

/* Takes NULL too, and is then false. */
static bool start(struct request *request) {
    if (request)
        request_start(request);
    return request;
}

/* Methods that are answered at once. */

static void describe_ping(msgpack_packer *packer, const struct service *service) {
    (void)service;
    td_write_string(packer, "pong");
}

static bool handle_auth(struct rpc_call *call, td_error *error) {
    const struct settings *settings = call->head.session->service->settings;
    const msgpack_object *field;
    td_text token;
    /* The usual message quotes an unknown key, which here may be the token. */
    if (!decode_only_argument(call->args, "token", &field, error))
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a map of token alone for args");
    if (!td_read_text(field, &token))
        return td_fail(error, TD_INVALID_ARGUMENT, "token: expected text, got %s",
                       td_object_kind(field));
    call->is_fatal = !settings_accept_token(settings, token);
    if (call->is_fatal)
        return td_fail(error, TD_UNAUTHENTICATED, "the token is wrong");
    rpc_of(&call->head)->authenticated = true;
    answer_nil(&call->head);
    return true;
}

static bool handle_cancel(struct rpc_call *call, td_error *error) {
    uint64_t id;
    if (!count_argument(call, "id", &id, error))
        return false;
    struct request *target =
        id <= UINT32_MAX ? request_find(call->head.session, (uint32_t)id) : NULL;
    (target ? msgpack_pack_true : msgpack_pack_false)(rpc_answer(&call->head));
    if (target)
        request_cancel(target, TD_CANCELLED, "the client cancelled the request");
    return true;
}

/* Methods with a program. */

static bool start_with_payloads(struct request *request, const struct payload_span *span,
                                const struct message *message) {
    for (size_t i = 0; request && span; span = span->next)
        request->payloads[i++] =
            (struct payload){message->bytes + (message->length - span->from_end), span->length,
                             message->block ? block_retain(message->block) : NULL};
    return start(request);
}

bool method_compute(const struct rpc_call *call, struct decoded decoded, td_error *error) {
    return start_with_payloads(request_new(&call->head, &computation_type, decoded.program, error),
                               decoded.spans, call->message);
}

static struct decoder new_decoder(const struct rpc_call *call, td_error *error) {
    return (struct decoder){{program_new(&call->options, error)}, call->message, error};
}

static bool finish_and_compute(struct rpc_call *call, struct decoded decoded, bool is_decoded,
                               td_error *error) {
    call->computed = decoded;
    return is_decoded && program_finish(decoded.program, error) &&
           method_compute(call, decoded, error);
}

static bool handle_load(struct rpc_call *call, td_error *error) {
    struct decoder decoder = new_decoder(call, error);
    struct program *program = decoder.result.program;
    load_settings settings;
    bool works = program && decode_load(&decoder, call->args, &settings) &&
                 start_with_payloads(load_new(&call->head, program, &settings, error),
                                     decoder.result.spans, call->message);
    program_release(program);
    return works;
}

/* Methods with a name for their one argument. */

struct named_target {
    td_text name;
    char bytes[MAX_NAME_BYTES];
};

static bool name_argument(const struct rpc_call *call, td_text *name, td_error *error) {
    const msgpack_object *field;
    return decode_only_argument(call->args, "name", &field, error) &&
           decode_name(field, "name", name, error);
}

static bool start_named(const struct rpc_call *call, const struct request_type *type,
                        td_error *error) {
    td_text name;
    struct request *request;
    if (!name_argument(call, &name, error) ||
        !(request = request_new(&call->head, type, NULL, error)))
        return false;
    struct named_target *target = request->state;
    target->name = (td_text){memcpy(target->bytes, name.bytes, name.length), name.length};
    request->timeout_ms = call->options.timeout_ms;
    return start(request);
}

static td_text name_of(const struct request *request) {
    return ((const struct named_target *)request->state)->name;
}

static outcome drop(struct request *request, td_error *error) {
    struct session *session = request->head.session;
    return store_drop(&session->service->store, &session->names, name_of(request), error)
               ? answer_nil(&request->head)
               : REFUSED;
}

static bool handle_drop(struct rpc_call *call, td_error *error) {
    static const struct request_type type = {sizeof(struct named_target), drop};
    return start_named(call, &type, error);
}

static outcome unload(struct request *request, td_error *error) {
    struct registry *registry = &request->head.session->service->registry;
    struct loaded_model *loaded = registry_find(registry, name_of(request), error);
    if (!loaded || !registry_check_access(registry, name_of(request), error))
        return REFUSED;
    registry_remove(registry, loaded);
    return answer_nil(&request->head);
}

static bool handle_unload(struct rpc_call *call, td_error *error) {
    static const struct request_type type = {sizeof(struct named_target), unload};
    return start_named(call, &type, error);
}

/* A stored tensor never changes, so it is sent inline from where it is. */
static outcome send_stored(struct request *request, td_error *error) {
    struct session *session = request->head.session;
    struct stored_tensor *stored =
        store_find(&session->service->store, &session->names, name_of(request), error);
    request->output_bytes = stored ? td_tensor_bytes(&stored->tensor) : 0;
    if (!stored || !compute_fits_inline(session->service, request->output_bytes, "stream", error))
        return REFUSED;
    if (!request_has_room(request))
        return WAITING;
    rpc_answer(&request->head);
    output_tensor(&rpc_of(&request->head)->output, stored, &stored->tensor, stored->tensor.data);
    return ANSWERED;
}

static bool handle_get(struct rpc_call *call, td_error *error) {
    static const struct request_type type = {sizeof(struct named_target), send_stored};
    if (call->options.delivery == DELIVER_INLINE && !call->options.dry_run &&
        !call->options.profile)
        return start_named(call, &type, error);
    td_text name;
    if (!name_argument(call, &name, error))
        return false;
    struct decoder decoder = new_decoder(call, error);
    bool is_decoded = decoder.result.program && decode_get(&decoder, call->args);
    return finish_and_compute(call, decoder.result, is_decoded, error);
}

/* Regions. The state of an `attach` is its descriptor, and that of a `detach` is the number. */

static outcome attach(struct request *request, td_error *error) {
    const struct region *region =
        regions_attach(&request->head.session->regions, *(int *)request->state, error);
    if (region)
        describe_region(rpc_answer(&request->head), region);
    return region ? ANSWERED : REFUSED;
}

static void clear_attach(struct request *request) {
    rpc_of(&request->head)->waiting_descriptors -= *(int *)request->state >= 0;
    dispose_of_descriptor(*(int *)request->state);
}

static bool handle_attach(struct rpc_call *call, td_error *error) {
    static const struct request_type type = {sizeof(int), attach, .clear = clear_attach};
    struct request *request;
    if (!no_argument(call, error) || !(request = request_new(&call->head, &type, NULL, error)))
        return false;
    *(int *)request->state = call->descriptor;
    rpc_of(&call->head)->waiting_descriptors += call->descriptor >= 0;
    call->descriptor = NO_DESCRIPTOR;
    return start(request);
}

static outcome detach(struct request *request, td_error *error) {
    struct region_table *regions = &request->head.session->regions;
    const struct region *region = regions_find(regions, *(uint64_t *)request->state, error);
    if (!region)
        return REFUSED;
    request->region_slots = UINT64_C(1) << region->slot;
    if (!request_has_room(request))
        return WAITING;
    regions_detach(regions, region);
    return answer_nil(&request->head);
}

static bool handle_detach(struct rpc_call *call, td_error *error) {
    static const struct request_type type = {sizeof(uint64_t), detach};
    uint64_t number;
    struct request *request;
    if (!count_argument(call, "region", &number, error) ||
        !(request = request_new(&call->head, &type, NULL, error)))
        return false;
    *(uint64_t *)request->state = number;
    return start(request);
}

/* Lists. */

/* Its argument `all` has no effect. */
static bool handle_list(struct rpc_call *call, td_error *error) {
    const msgpack_object *all;
    return decode_only_argument(call->args, "all", &all, error) &&
           start(request_new(&call->head, &list_type, NULL, error));
}

/* A response overdraws the budget, and this one has no small bound on its length. */
static outcome list_models(struct request *request, td_error *error) {
    const struct service *service = request->head.session->service;
    if (service->registry.names.count > 0 &&
        budget_used(&service->budget) > service->budget.limit + MIB) {
        td_error_set(error, TD_OVERLOADED, "no memory now for a list of so many models");
        return REFUSED;
    }
    describe_models(rpc_answer(&request->head), &service->registry);
    return ANSWERED;
}

static bool handle_models(struct rpc_call *call, td_error *error) {
    static const struct request_type type = {0, list_models};
    return no_argument(call, error) && start(request_new(&call->head, &type, NULL, error));
}

static const struct method own_methods[] = {
    [UNKNOWN_METHOD] = {"unknown"},
    {"run", .decode = decode_run, .takes_options = true},
    {"infer", .decode = decode_infer, .takes_options = true},
    {"get", .handle = handle_get, .takes_options = true},
    {"put", .decode = decode_put},
    {"drop", .handle = handle_drop},
    {"list", .handle = handle_list},
    {"load", .handle = handle_load, .takes_options = true},
    {"unload", .handle = handle_unload},
    {"models", .handle = handle_models},
    {"attach", .handle = handle_attach, .takes_descriptor = true},
    {"detach", .handle = handle_detach},
    {"auth", .handle = handle_auth, .before_auth = true},
    {"cancel", .handle = handle_cancel, .while_draining = true},
    {"ping", .describe = describe_ping},
    {"info", .describe = describe_daemon},
    {"ops", .describe = describe_operators},
    {"stats", .describe = describe_stats},
};
enum { FIRST_OPERATOR = LENGTH_OF(own_methods) };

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
    static const struct method any_operator = {.takes_options = true};
    return id < FIRST_OPERATOR ? &own_methods[id] : &any_operator;
}

bool method_call(struct rpc_call *call, td_error *error) {
    const struct method *method = method_row(call->method);
    if (method->handle)
        return method->handle(call, error);
    if (method->describe) {
        if (!no_argument(call, error))
            return false;
        method->describe(rpc_answer(&call->head), call->head.session->service);
        return true;
    }
    struct decoder decoder = new_decoder(call, error);
    bool is_decoded =
        decoder.result.program &&
        (method->decode ? method->decode(&decoder, call->args)
                        : decode_operator(&decoder, &operator_table[call->method - FIRST_OPERATOR],
                                          call->args));
    return finish_and_compute(call, decoder.result, is_decoded, error);
}
