#include "client/encode.h"

#include "client/encoder.h"

#include <string.h>

/* Up to here, a result gains nothing from leaving while it is being computed. */
enum { MAX_UNSTREAMED_BYTES = 256 << 10 };

typedef struct {
    const char *name;
    td_result_form form;
    bool repeatable;
    bool texts_are_names;
} method_traits;

/* The protocol's own methods. Any other is taken for an operator. */
static const method_traits methods[] = {
    {"ping", RESULT_VALUE, true, false},    {"info", RESULT_VALUE, true, false},
    {"ops", RESULT_VALUE, true, false},     {"stats", RESULT_VALUE, true, false},
    {"auth", RESULT_VALUE, false, false},   {"cancel", RESULT_VALUE, false, false},
    {"attach", RESULT_VALUE, false, false}, {"detach", RESULT_VALUE, false, false},
    {"drop", RESULT_VALUE, false, true},    {"list", RESULT_VALUE, false, false},
    {"put", RESULT_HEAD, false, true},      {"get", RESULT_ELEMENTS, true, true},
};

static method_traits traits_of(const char *name) {
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++) {
        if (name[0] == methods[i].name[0] && strcmp(name, methods[i].name) == 0)
            return methods[i];
    }
    return (method_traits){name, RESULT_ELEMENTS, true, false};
}

static void write_name_option(td_encoder *coder, const char *key, const td_arg *option) {
    if (!option)
        return;
    td_write_string(&coder->packer, key);
    td_write_string(&coder->packer, option->pointer);
    coder->request->order.repeatable &= option->kind != ARG_STORE;
}

static bool write_step(td_encoder *coder, const td_arg *step, td_error *error) {
    td_options options;
    if (!td_options_of_step(step->pointer, &options, error))
        return false;
    const td_arg *as = options.option[ARG_AS], *store = options.option[ARG_STORE];
    coder->step = step;
    msgpack_pack_map(&coder->packer, 2U + !!as + !!store);
    td_write_string(&coder->packer, "op");
    td_write_string(&coder->packer, step->name);
    write_name_option(coder, "as", as);
    write_name_option(coder, "store", store);
    td_write_string(&coder->packer, "args");
    msgpack_pack_map(&coder->packer, options.arguments);
    return td_write_arguments(coder, step->pointer, error);
}

static bool write_steps(td_encoder *coder, td_error *error) {
    td_write_string(&coder->packer, "steps");
    msgpack_pack_array(&coder->packer, coder->options.steps);
    size_t index = 0;
    for (const td_arg *arg = coder->options.with_steps; index < coder->options.steps; arg++) {
        if (arg->kind != ARG_STEP)
            continue;
        if (!write_step(coder, arg, error)) {
            td_error_prefix(error, "step %zu: ", index);
            return false;
        }
        index++;
    }
    return true;
}

/* The region in which the daemon can write the result itself. */
static const td_region *region_for_result(const td_encoder *coder) {
    const td_arg *into = coder->options.option[ARG_INTO];
    if (!into || coder->options.option[ARG_STREAM] || coder->shares_into)
        return NULL;
    return td_regions_sharing(coder->regions, into->pointer);
}

static bool wants_stream(const td_encoder *coder) {
    const td_arg *stream = coder->options.option[ARG_STREAM];
    const td_order *order = &coder->request->order;
    if (coder->shares_into) /* early chunks would overwrite what later ones are computed from */
        return false;
    if (stream)
        return stream->value.integer;
    return !order->has_into || order->into_size > MAX_UNSTREAMED_BYTES;
}

static void write_out(td_encoder *coder, const td_region *region) {
    td_order *order = &coder->request->order;
    td_write_string(&coder->packer, "out");
    msgpack_pack_map(&coder->packer, 3);
    td_write_string(&coder->packer, "region");
    msgpack_pack_uint64(&coder->packer, region->number);
    td_write_string(&coder->packer, "offset");
    msgpack_pack_uint64(&coder->packer, (uint64_t)(order->into - region->base));
    td_write_string(&coder->packer, "size");
    msgpack_pack_uint64(&coder->packer, order->into_size);
    order->form = RESULT_IN_PLACE;
    order->uses_regions = true;
}

static void write_flag(td_encoder *coder, const char *key, bool set) {
    if (!set)
        return;
    td_write_string(&coder->packer, key);
    msgpack_pack_true(&coder->packer);
}

static void write_options(td_encoder *coder) {
    const td_arg *const *option = coder->options.option;
    const td_arg *store = option[ARG_STORE], *timeout = option[ARG_TIMEOUT];
    bool dry = option[ARG_DRY_RUN];
    td_order *order = &coder->request->order;
    if (order->form == RESULT_ELEMENTS && (store || dry))
        order->form = RESULT_HEAD;
    const td_region *out = order->form == RESULT_ELEMENTS ? region_for_result(coder) : NULL;
    bool stream = order->form == RESULT_ELEMENTS && !out && wants_stream(coder);

    msgpack_pack_map(&coder->packer, 0U + !!store + !!timeout + !!out + dry + stream);
    write_name_option(coder, "store", store);
    write_flag(coder, "dry_run", dry);
    write_flag(coder, "stream", stream);
    if (out)
        write_out(coder, out);
    if (timeout) {
        td_write_string(&coder->packer, "timeout_ms");
        msgpack_pack_int64(&coder->packer, timeout->value.integer);
    }
}

static void note_destination(td_order *order, const td_options *options) {
    const td_arg *into = options->option[ARG_INTO], *on_chunk = options->option[ARG_ON_CHUNK];
    if (into) {
        const td_tensor *buffer = into->pointer;
        order->has_into = true;
        order->into = buffer->data;
        order->into_size = td_tensor_bytes(buffer);
    }
    if (on_chunk) {
        order->on_chunk = on_chunk->value.callback;
        order->chunk_context = (void *)on_chunk->pointer;
    }
}

static bool write_request(td_encoder *coder, method_traits method, const td_arg *args,
                          td_error *error) {
    td_request *request = coder->request;
    const td_options *options = &coder->options;
    request->order.form = method.form;
    request->order.repeatable = method.repeatable;
    coder->texts_are_names = method.texts_are_names;
    note_destination(&request->order, options);

    msgpack_pack_array(&coder->packer, 4);
    msgpack_pack_uint8(&coder->packer, TD_REQUEST);
    msgpack_pack_uint32(&coder->packer, request->reply.id);
    td_write_string(&coder->packer, method.name);
    msgpack_pack_array(&coder->packer, 2);
    msgpack_pack_map(&coder->packer, options->arguments + !!options->steps);
    if (!td_write_arguments(coder, args, error) || (options->steps && !write_steps(coder, error)))
        return false;
    write_options(coder);
    request->order.repeatable &= !request->order.uses_regions;
    request->order.size += request->message.size;
    return !coder->out_of_memory || td_out_of_memory(error);
}

td_request *td_encode(td_requests *requests, const td_regions *regions, const char *method,
                      const td_arg *args, td_error *error) {
    if (!method) {
        td_error_set(error, TD_INVALID_ARGUMENT, "expected a method, got NULL");
        return NULL;
    }
    td_encoder coder = {.regions = regions};
    msgpack_packer_init(&coder.packer, &coder, td_encoder_append);
    if (!td_options_of_request(args, &coder.options, error))
        return NULL;
    coder.request = td_request_open(requests, error);
    if (coder.request && !write_request(&coder, traits_of(method), args, error)) {
        td_request_close(requests, coder.request);
        return NULL;
    }
    return coder.request;
}

td_request *td_encode_own(td_requests *requests, td_role role, const char *method,
                          const td_arg *args, td_error *error) {
    td_request *request = td_encode(requests, &(td_regions){0}, method, args, error);
    if (request) {
        request->order.role = role;
        request->order.repeatable = false;
    }
    return request;
}

bool td_encode_cancel(td_requests *requests, td_request *request, td_error *error) {
    td_request *cancel = td_encode_own(requests, ROLE_CANCEL, "cancel",
                                       TD_ARGS(td_int_arg("id", request->reply.id)), error);
    if (!cancel)
        return false;
    td_request_hurry(requests, cancel);
    request->attempt.is_last = true;
    return true;
}
