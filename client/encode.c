#include "client/encode.h"

#include "client/options.h"
#include "proto/message.h"
#include "proto/scanner.h"

#include <string.h>

enum {
    /* Up to here, copying elements is cheaper than another piece in the write. */
    MAX_COPIED_BYTES = 2048,
    /* Up to here, a result gains nothing from leaving while it is being computed. */
    MAX_UNSTREAMED_BYTES = 256 << 10,
};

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

typedef struct {
    msgpack_packer packer;
    td_request *request;
    const td_regions *regions;
    const td_arg *step; /* the one that is being written, or NULL */
    method_traits method;
    td_options options;
    bool shares_into; /* the daemon reads an input from the memory that the result goes to */
    bool out_of_memory;
} encoder;

static method_traits traits_of(const char *name) {
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++) {
        if (name[0] == methods[i].name[0] && strcmp(name, methods[i].name) == 0)
            return methods[i];
    }
    return (method_traits){name, RESULT_ELEMENTS, true, false};
}

static int append(void *context, const char *bytes, size_t size) {
    encoder *coder = context;
    if (!td_buffer_append(&coder->request->message, bytes, size))
        coder->out_of_memory = true;
    return 0;
}

static void write_elements(encoder *coder, const void *bytes, size_t size) {
    td_request *request = coder->request;
    msgpack_pack_bin(&coder->packer, size);
    if (size == 0)
        return;
    td_splice splice = {request->message.size, bytes, size, size <= MAX_COPIED_BYTES};
    coder->out_of_memory |= !td_buffer_append(&request->splices, &splice, sizeof splice);
    if (splice.copied)
        append(coder, bytes, size);
    else
        request->order.size += size;
}

static bool overlaps_into(const td_order *order, const void *bytes, size_t size) {
    uintptr_t start = (uintptr_t)bytes, into = (uintptr_t)order->into;
    return start < into + order->into_size && into < start + size;
}

static bool write_tensor(encoder *coder, const td_tensor *tensor, td_error *error) {
    bool dry = coder->options.option[ARG_DRY_RUN];
    if (!td_check_given(tensor, !dry, error))
        return false;
    if (dry) {
        td_write_tensor_head(&coder->packer, tensor, 0);
        return true;
    }
    td_order *order = &coder->request->order;
    size_t size = td_tensor_bytes(tensor);
    const td_region *region = td_regions_sharing(coder->regions, tensor);
    bool overwritten = overlaps_into(order, tensor->data, size);
    order->repeatable &= !overwritten;
    order->uses_regions |= region != NULL;
    coder->shares_into |= region && overwritten;
    if (region) {
        td_write_shared_tensor(&coder->packer, tensor, region->number,
                               (uint64_t)((char *)tensor->data - region->base));
        return true;
    }
    if (size > UINT32_MAX)
        return td_fail(error, TD_TOO_LARGE,
                       "%zu bytes do not fit in a message; td_alloc has no such limit", size);
    td_write_tensor_head(&coder->packer, tensor, 1);
    td_write_string(&coder->packer, "data");
    write_elements(coder, tensor->data, size);
    return true;
}

/* Searches backwards, since a step mostly reads the one before. */
static bool is_earlier_step(const encoder *coder, const char *name) {
    for (const td_arg *step = coder->step; step && step > coder->options.with_steps;) {
        step--;
        const td_arg *arg = step->kind == ARG_STEP ? step->pointer : NULL;
        for (; arg && arg->kind != ARG_END; arg++) {
            if (arg->kind == ARG_AS && strcmp(arg->pointer, name) == 0)
                return true;
        }
    }
    return false;
}

static bool write_text(encoder *coder, const td_arg *arg, td_error *error) {
    const char *text = arg->pointer;
    if (!text)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a string, got NULL");
    td_order *order = &coder->request->order;
    if (order->repeatable && (arg->kind == ARG_NAMED || coder->method.texts_are_names))
        order->repeatable =
            strncmp(text, "public/", strlen("public/")) == 0 || is_earlier_step(coder, text);
    td_write_string(&coder->packer, text);
    return true;
}

static bool write_integers(encoder *coder, const int64_t *values, size_t count, td_error *error) {
    if (count > TD_MAX_VALUES)
        return td_fail(error, TD_TOO_LARGE, "a list has more than %d values", TD_MAX_VALUES);
    if (count > 0 && !values)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected %zu integers, got NULL", count);
    msgpack_pack_array(&coder->packer, count);
    for (size_t i = 0; i < count; i++)
        msgpack_pack_int64(&coder->packer, values[i]);
    return true;
}

static bool write_value(encoder *coder, const td_arg *arg, int depth, td_error *error);

static bool write_list(encoder *coder, const td_arg *items, int depth, td_error *error) {
    if (depth == TD_MAX_NESTING)
        return td_fail(error, TD_TOO_LARGE, "lists are nested over %d deep", TD_MAX_NESTING);
    size_t count = 0;
    while (items && items[count].kind != ARG_END)
        count++;
    msgpack_pack_array(&coder->packer, count);
    for (size_t i = 0; i < count; i++) {
        if (!write_value(coder, &items[i], depth + 1, error))
            return false;
    }
    return true;
}

static bool write_value(encoder *coder, const td_arg *arg, int depth, td_error *error) {
    switch (arg->kind) {
    case ARG_TENSOR:
        return write_tensor(coder, arg->pointer, error);
    case ARG_NAMED:
    case ARG_TEXT:
        return write_text(coder, arg, error);
    case ARG_INT:
        msgpack_pack_int64(&coder->packer, arg->value.integer);
        return true;
    case ARG_FLOAT:
        msgpack_pack_double(&coder->packer, arg->value.real);
        return true;
    case ARG_BOOL:
        (arg->value.integer ? msgpack_pack_true : msgpack_pack_false)(&coder->packer);
        return true;
    case ARG_INTS:
        return write_integers(coder, arg->pointer, (size_t)arg->value.integer, error);
    case ARG_LIST:
        return write_list(coder, arg->pointer, depth, error);
    default:
        return td_fail(error, TD_INVALID_ARGUMENT, "a list holds no options or steps");
    }
}

static bool write_arguments(encoder *coder, const td_arg *args, td_error *error) {
    for (const td_arg *arg = args; arg && arg->kind != ARG_END; arg++) {
        if (!td_is_argument(arg))
            continue;
        td_write_string(&coder->packer, arg->name);
        if (!write_value(coder, arg, 0, error)) {
            td_error_prefix(error, "%s: ", td_quote(td_text_of(arg->name)).string);
            return false;
        }
    }
    return true;
}

static void write_name_option(encoder *coder, const char *key, const td_arg *option) {
    if (!option)
        return;
    td_write_string(&coder->packer, key);
    td_write_string(&coder->packer, option->pointer);
    coder->request->order.repeatable &= option->kind != ARG_STORE;
}

static bool write_step(encoder *coder, const td_arg *step, td_error *error) {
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
    return write_arguments(coder, step->pointer, error);
}

static bool write_steps(encoder *coder, td_error *error) {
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
static const td_region *region_for_result(const encoder *coder) {
    const td_arg *into = coder->options.option[ARG_INTO];
    if (!into || coder->options.option[ARG_STREAM] || coder->shares_into)
        return NULL;
    return td_regions_sharing(coder->regions, into->pointer);
}

static bool wants_stream(const encoder *coder) {
    const td_arg *stream = coder->options.option[ARG_STREAM];
    const td_order *order = &coder->request->order;
    if (coder->shares_into) /* early chunks would overwrite what later ones are computed from */
        return false;
    if (stream)
        return stream->value.integer;
    return !order->has_into || order->into_size > MAX_UNSTREAMED_BYTES;
}

static void write_out(encoder *coder, const td_region *region) {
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

static void write_flag(encoder *coder, const char *key, bool set) {
    if (!set)
        return;
    td_write_string(&coder->packer, key);
    msgpack_pack_true(&coder->packer);
}

static void write_options(encoder *coder) {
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

static bool write_request(encoder *coder, const td_arg *args, td_error *error) {
    td_request *request = coder->request;
    const td_options *options = &coder->options;
    request->order.form = coder->method.form;
    request->order.repeatable = coder->method.repeatable;
    note_destination(&request->order, options);

    msgpack_pack_array(&coder->packer, 4);
    msgpack_pack_uint8(&coder->packer, TD_REQUEST);
    msgpack_pack_uint32(&coder->packer, request->reply.id);
    td_write_string(&coder->packer, coder->method.name);
    msgpack_pack_array(&coder->packer, 2);
    msgpack_pack_map(&coder->packer, options->arguments + !!options->steps);
    if (!write_arguments(coder, args, error) || (options->steps && !write_steps(coder, error)))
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
    encoder coder = {.regions = regions, .method = traits_of(method)};
    msgpack_packer_init(&coder.packer, &coder, append);
    if (!td_options_of_request(args, &coder.options, error))
        return NULL;
    coder.request = td_request_open(requests, error);
    if (coder.request && !write_request(&coder, args, error)) {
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
