#include "server/wire/methods.h"

#include "server/base/disposal.h"
#include "server/base/units.h"
#include "server/requests/compute.h"
#include "server/wire/describe.h"
#include "server/wire/list.h"

#include <string.h>

static bool no_argument(struct rpc_call *call, void *unused, td_error *error) {
    return decode_only_argument(call->args, NULL, unused, error);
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

static bool handle_stop(struct rpc_call *call, td_error *error) {
    if (!no_argument(call, NULL, error))
        return false;
    if (!rpc_of(&call->head)->may_stop)
        return td_fail(error, TD_UNAUTHENTICATED,
                       "only the daemon's own user or root may stop it, and on a Unix socket");
    call->head.session->service->must_stop = true;
    answer_nil(&call->head);
    return true;
}

/* Methods with a program. */

static bool start_with_payloads(struct request *request, const struct payload_span *span,
                                const struct message *message) {
    if (!request)
        return false;
    for (size_t i = 0; span; span = span->next)
        request->payloads[i++] =
            (struct payload){message->bytes + (message->length - span->from_end), span->length,
                             message->block ? block_retain(message->block) : NULL};
    request_start(request);
    return true;
}

bool method_compute(const struct rpc_call *call, struct decoded decoded, td_error *error) {
    return start_with_payloads(request_new(&call->head, &computation_type, decoded.program, error),
                               decoded.spans, call->message);
}

static bool handle_load(struct rpc_call *call, td_error *error) {
    struct decoder decoder = {{program_new(&call->options, error)}, call->message, error};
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

static bool read_name(struct rpc_call *call, void *state, td_error *error) {
    struct named_target *target = state;
    const msgpack_object *field;
    if (!decode_only_argument(call->args, "name", &field, error) ||
        !decode_name(field, "name", &target->name, error))
        return false;
    target->name.bytes = memcpy(target->bytes, target->name.bytes, target->name.length);
    return true;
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

static outcome unload(struct request *request, td_error *error) {
    struct registry *registry = &request->head.session->service->registry;
    struct loaded_model *loaded = registry_find(registry, name_of(request), error);
    if (!loaded || !registry_check_access(registry, name_of(request), error))
        return REFUSED;
    registry_remove(registry, loaded);
    return answer_nil(&request->head);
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

static bool read_descriptor(struct rpc_call *call, void *descriptor, td_error *error) {
    *(int *)descriptor = call->descriptor;
    rpc_of(&call->head)->waiting_descriptors += call->descriptor >= 0;
    call->descriptor = NO_DESCRIPTOR;
    return no_argument(call, NULL, error);
}

static outcome detach(struct request *request, td_error *error) {
    struct region_table *regions = &request->head.session->regions;
    const struct region *region = regions_find(regions, *(uint64_t *)request->state, error);
    if (!region)
        return REFUSED;
    request->region_mask = UINT64_C(1) << region->index;
    if (!request_has_room(request))
        return WAITING;
    regions_detach(regions, region);
    return answer_nil(&request->head);
}

static bool read_region(struct rpc_call *call, void *number, td_error *error) {
    return count_argument(call, "region", number, error);
}

/* Lists. */

/* The argument `all` has no effect. */
static bool read_list(struct rpc_call *call, void *unused, td_error *error) {
    (void)unused;
    return decode_only_argument(call->args, "all", &(const msgpack_object *){NULL}, error);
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

static const struct request_type get_type = {sizeof(struct named_target), send_stored},
                                 drop_type = {sizeof(struct named_target), drop},
                                 unload_type = {sizeof(struct named_target), unload},
                                 attach_type = {sizeof(int), attach, .clear = clear_attach},
                                 detach_type = {sizeof(uint64_t), detach},
                                 models_type = {0, list_models};

static const struct method own_methods[] = {
    [UNKNOWN_METHOD] = {"unknown"},
    {"run", .decode = decode_run, .takes_options = true},
    {"infer", .decode = decode_infer, .takes_options = true},
    {"get", .type = &get_type, read_name, decode_get, .takes_options = true},
    {"put", .decode = decode_put},
    {"drop", .type = &drop_type, read_name},
    {"list", .type = &list_type, read_list},
    {"load", .handle = handle_load, .takes_options = true},
    {"unload", .type = &unload_type, read_name},
    {"models", .type = &models_type, no_argument},
    {"attach", .type = &attach_type, read_descriptor, .takes_descriptor = true},
    {"detach", .type = &detach_type, read_region},
    {"auth", .handle = handle_auth, .before_auth = true},
    {"cancel", .handle = handle_cancel, .while_draining = true},
    {"stop", .handle = handle_stop, .while_draining = true},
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

static bool call_in_order(struct rpc_call *call, const struct method *method, td_error *error) {
    struct request *request = request_new(&call->head, method->type, NULL, error);
    if (!request)
        return false;
    request->timeout_ms = call->options.timeout_ms;
    if (method->read(call, request->state, error))
        request_start(request);
    else
        request_end(request, error);
    return true;
}

static bool decode_and_compute(struct rpc_call *call, const struct method *method,
                               td_error *error) {
    struct decoder decoder = {{program_new(&call->options, error)}, call->message, error};
    bool is_decoded =
        decoder.result.program &&
        (method->decode ? method->decode(&decoder, call->args)
                        : decode_operator(&decoder, &operator_table[call->method - FIRST_OPERATOR],
                                          call->args));
    call->computed = decoder.result;
    return is_decoded && program_finish(call->computed.program, error) &&
           method_compute(call, call->computed, error);
}

bool method_call(struct rpc_call *call, td_error *error) {
    const struct method *method = method_row(call->method);
    const call_options *options = &call->options;
    if (method->handle)
        return method->handle(call, error);
    if (method->type && options->delivery == DELIVER_INLINE && !options->dry_run &&
        !options->profile)
        return call_in_order(call, method, error);
    if (!method->describe)
        return decode_and_compute(call, method, error);
    if (!no_argument(call, NULL, error))
        return false;
    method->describe(rpc_answer(&call->head), call->head.session->service);
    return true;
}
