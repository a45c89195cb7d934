#include "client/lib/encoder.h"

#include "client/lib/options.h"
#include "proto/message.h"
#include "proto/scanner.h"

#include <string.h>

/* Up to here, copying elements is cheaper than another piece in the write. */
enum { MAX_COPIED_BYTES = 2048 };

/* A result up to this size gains nothing from being streamed. */
enum { MAX_UNSTREAMED_BYTES = 256 << 10 };

typedef struct {
    msgpack_packer packer;
    td_request *request;
    const td_regions *regions;
    td_options options;
    const td_arg *step;   /* the one that is being written, or NULL */
    bool texts_are_names; /* of stored tensors, as those of `get` are */
    bool shares_into;     /* the daemon reads an input from the memory that the result goes to */
    bool omits_elements;  /* a dry run needs only dtypes and shapes */
    bool gives_map;       /* of results, which the daemon does not stream */
    bool out_of_memory;
} td_encoder;

/* ---- Arguments ---- */

static int append(void *context, const char *bytes, size_t size) {
    td_encoder *encoder = context;
    if (!td_buffer_append(&encoder->request->message, bytes, size))
        encoder->out_of_memory = true;
    return 0;
}

static void write_elements(td_encoder *encoder, const void *bytes, size_t size) {
    td_request *request = encoder->request;
    msgpack_pack_bin(&encoder->packer, size);
    if (size == 0)
        return;
    td_splice splice = {request->message.size, bytes, size, size <= MAX_COPIED_BYTES};
    encoder->out_of_memory |= !td_buffer_append(&request->splices, &splice, sizeof splice);
    if (splice.copied)
        append(encoder, bytes, size);
    else
        request->spec.size += size;
}

static bool overlaps_into(const td_request_spec *spec, const void *bytes, size_t size) {
    uintptr_t start = (uintptr_t)bytes, into = (uintptr_t)spec->into;
    return start < into + spec->into_size && into < start + size;
}

/* Writes the keys "region" and "offset" for an address in shared memory. */
static void write_location(td_encoder *encoder, const td_region *region, const char *address) {
    td_request *request = encoder->request;
    td_write_string(&encoder->packer, "region");
    msgpack_pack_fix_uint64(&encoder->packer, region->number);
    td_relocation relocation = {request->message.size - sizeof(uint64_t), region->base};
    encoder->out_of_memory |=
        !td_buffer_append(&request->relocations, &relocation, sizeof relocation);
    td_write_string(&encoder->packer, "offset");
    msgpack_pack_uint64(&encoder->packer, (uint64_t)(address - region->base));
}

static void pack_integers(td_encoder *encoder, const int64_t *values, size_t count) {
    msgpack_pack_array(&encoder->packer, count);
    for (size_t i = 0; i < count; i++)
        msgpack_pack_int64(&encoder->packer, values[i]);
}

static bool write_tensor(td_encoder *encoder, const td_tensor *tensor, const int64_t *strides,
                         td_error *error) {
    td_span span;
    if (!td_check_tensor(tensor, !encoder->omits_elements, error) ||
        !td_span_of(tensor, strides, &span, error))
        return false;
    if (encoder->omits_elements) {
        td_write_tensor_head(&encoder->packer, tensor, 0);
        return true;
    }
    td_request_spec *spec = &encoder->request->spec;
    size_t size = (size_t)(span.end - span.start);
    const char *lowest = size ? (const char *)tensor->data + span.start : tensor->data;
    const td_region *region = td_regions_sharing(encoder->regions, tensor->dtype, lowest, size);
    bool overwritten = overlaps_into(spec, lowest, size);
    spec->repeatable &= !overwritten;
    encoder->shares_into |= region && overwritten;
    if (!region && size > UINT32_MAX)
        return td_fail(error, TD_TOO_LARGE,
                       "%zu bytes do not fit in a message; td_alloc has no such limit", size);

    td_write_tensor_head(&encoder->packer, tensor, (region || strides ? 2U : 1U) + !!strides);
    if (strides) {
        td_write_string(&encoder->packer, "strides");
        pack_integers(encoder, strides, (size_t)tensor->rank);
    }
    if (region) {
        write_location(encoder, region, tensor->data);
        return true;
    }
    if (strides) {
        td_write_string(&encoder->packer, "offset");
        msgpack_pack_int64(&encoder->packer, -span.start);
    }
    td_write_string(&encoder->packer, "data");
    write_elements(encoder, lowest, size);
    return true;
}

/* Searches backwards, since a step mostly reads the one before. */
static bool is_earlier_step(const td_encoder *encoder, const char *name) {
    for (const td_arg *step = encoder->step; step && step > encoder->options.with_steps;) {
        step--;
        const td_arg *arg = step->kind == ARG_STEP ? step->pointer : NULL;
        for (; arg && arg->kind != ARG_END; arg++) {
            if (arg->kind == ARG_AS && strcmp(arg->pointer, name) == 0)
                return true;
        }
    }
    return false;
}

static bool write_text(td_encoder *encoder, const td_arg *arg, td_error *error) {
    const char *text = arg->pointer;
    if (!text)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a string, got NULL");
    td_request_spec *spec = &encoder->request->spec;
    if (spec->repeatable && (arg->kind == ARG_NAMED || encoder->texts_are_names))
        spec->repeatable = td_name_is_public(td_text_of(text)) || is_earlier_step(encoder, text);
    td_write_string(&encoder->packer, text);
    return true;
}

static bool write_integers(td_encoder *encoder, const int64_t *values, size_t count,
                           td_error *error) {
    if (count > TD_MAX_VALUES)
        return td_fail(error, TD_TOO_LARGE, "a list has more than %d values", TD_MAX_VALUES);
    if (count > 0 && !values)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected %zu integers, got NULL", count);
    pack_integers(encoder, values, count);
    return true;
}

static bool write_value(td_encoder *encoder, const td_arg *arg, int depth, td_error *error);

static bool write_entry(td_encoder *encoder, const td_arg *arg, int depth, td_error *error) {
    if (!arg->name)
        return td_fail(error, TD_INVALID_ARGUMENT, "an entry's name is NULL");
    td_write_string(&encoder->packer, arg->name);
    return write_value(encoder, arg, depth, error) ||
           td_blame(td_quote(td_text_of(arg->name)).string, error);
}

/* Writes a list or a map. */
static bool write_container(td_encoder *encoder, const td_arg *container, int depth,
                            td_error *error) {
    if (depth == TD_MAX_NESTING)
        return td_fail(error, TD_TOO_LARGE, "lists and maps are nested over %d deep",
                       TD_MAX_NESTING);
    bool is_map = container->kind == ARG_MAP;
    const td_arg *items = container->pointer;
    size_t count = td_arg_count(items);
    (is_map ? msgpack_pack_map : msgpack_pack_array)(&encoder->packer, count);
    for (size_t i = 0; i < count; i++) {
        if (!(is_map ? write_entry : write_value)(encoder, &items[i], depth + 1, error))
            return false;
    }
    return true;
}

static bool write_value(td_encoder *encoder, const td_arg *arg, int depth, td_error *error) {
    switch (arg->kind) {
    case ARG_TENSOR:
        return write_tensor(encoder, arg->pointer, NULL, error);
    case ARG_STRIDED:
        return write_tensor(encoder, arg->pointer, arg->value.strides, error);
    case ARG_NAMED:
    case ARG_TEXT:
        return write_text(encoder, arg, error);
    case ARG_INT:
        msgpack_pack_int64(&encoder->packer, arg->value.integer);
        return true;
    case ARG_FLOAT:
        msgpack_pack_double(&encoder->packer, arg->value.real);
        return true;
    case ARG_BOOL:
        (arg->value.integer ? msgpack_pack_true : msgpack_pack_false)(&encoder->packer);
        return true;
    case ARG_INTS:
        return write_integers(encoder, arg->pointer, (size_t)arg->value.integer, error);
    case ARG_LIST:
    case ARG_MAP:
        return write_container(encoder, arg, depth, error);
    default:
        return td_fail(error, TD_INVALID_ARGUMENT, "a list or a map holds no options or steps");
    }
}

/* Also records in the request's spec whether the arguments allow a retry. */
static bool write_arguments(td_encoder *encoder, const td_arg *args, td_error *error) {
    for (const td_arg *arg = args; arg && arg->kind != ARG_END; arg++) {
        if (td_is_argument(arg) && !write_entry(encoder, arg, 0, error))
            return false;
    }
    return true;
}

/* ---- Steps, options and the envelope ---- */

enum {
    REPEATABLE = 1 << 0,
    TEXTS_ARE_NAMES = 1 << 1,
    GIVES_MAP = 1 << 2,
    READS_ELEMENTS = 1 << 3, /* even in a dry run */
};

typedef struct {
    const char *name;
    td_result_kind result_kind;
    unsigned flags;
} method_traits;

/* The protocol's own methods. Any other is taken for an operator. */
static const method_traits methods[] = {
    {"infer", RESULT_ELEMENTS, REPEATABLE | GIVES_MAP},
    {"get", RESULT_ELEMENTS, REPEATABLE | TEXTS_ARE_NAMES},
    {"put", RESULT_HEAD, TEXTS_ARE_NAMES},
    {"drop", RESULT_VALUE, TEXTS_ARE_NAMES},
    {"load", RESULT_VALUE, READS_ELEMENTS},
    {"ping", RESULT_VALUE, REPEATABLE},
    {"info", RESULT_VALUE, REPEATABLE},
    {"ops", RESULT_VALUE, REPEATABLE},
    {"stats", RESULT_VALUE, REPEATABLE},
    {"models", RESULT_VALUE, REPEATABLE},
    {"list", RESULT_VALUE, 0},
    {"unload", RESULT_VALUE, 0},
    {"auth", RESULT_VALUE, 0},
    {"stop", RESULT_VALUE, 0},
    {"cancel", RESULT_VALUE, 0},
    {"attach", RESULT_VALUE, 0},
    {"detach", RESULT_VALUE, 0},
};

static method_traits traits_of(const char *name) {
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++) {
        if (name[0] == methods[i].name[0] && strcmp(name, methods[i].name) == 0)
            return methods[i];
    }
    return (method_traits){name, RESULT_ELEMENTS, REPEATABLE};
}

/* Writes the names in `first` and in the later options of its kind. */
static void write_names(td_encoder *encoder, const char *key, const td_arg *first) {
    if (!first)
        return;
    size_t count = 0;
    for (const td_arg *arg = first; arg->kind != ARG_END; arg++)
        count += arg->kind == first->kind;
    td_write_string(&encoder->packer, key);
    if (count > 1 || first->kind == ARG_OUTPUT)
        msgpack_pack_array(&encoder->packer, count);
    for (const td_arg *arg = first; arg->kind != ARG_END; arg++) {
        if (arg->kind == first->kind)
            td_write_string(&encoder->packer, arg->pointer);
    }
    encoder->request->spec.repeatable &= first->kind != ARG_STORE;
}

static bool write_step(td_encoder *encoder, const td_arg *step, td_error *error) {
    td_options options;
    if (!td_options_of_step(step->pointer, &options, error))
        return false;
    const td_arg *as = options.option[ARG_AS], *store = options.option[ARG_STORE];
    encoder->step = step;
    msgpack_pack_map(&encoder->packer, 2U + !!as + !!store);
    td_write_string(&encoder->packer, "op");
    td_write_string(&encoder->packer, step->name);
    write_names(encoder, "as", as);
    write_names(encoder, "store", store);
    td_write_string(&encoder->packer, "args");
    msgpack_pack_map(&encoder->packer, options.arguments);
    return write_arguments(encoder, step->pointer, error);
}

static bool write_steps(td_encoder *encoder, td_error *error) {
    td_write_string(&encoder->packer, "steps");
    msgpack_pack_array(&encoder->packer, encoder->options.steps);
    size_t index = 0;
    for (const td_arg *arg = encoder->options.with_steps; index < encoder->options.steps; arg++) {
        if (arg->kind != ARG_STEP)
            continue;
        if (!write_step(encoder, arg, error)) {
            td_error_prefix(error, "step %zu: ", index);
            return false;
        }
        index++;
    }
    return true;
}

/* The region in which the daemon can write the result itself. */
static const td_region *region_for_result(const td_encoder *encoder) {
    const td_arg *into = encoder->options.option[ARG_INTO];
    if (!into || encoder->options.option[ARG_STREAM] || encoder->shares_into)
        return NULL;
    const td_tensor *buffer = into->pointer;
    const td_region *region =
        td_regions_sharing(encoder->regions, buffer->dtype, buffer->data, td_tensor_bytes(buffer));
    return region && region->borrowed && encoder->regions->may_be_revoked ? NULL : region;
}

static bool wants_stream(const td_encoder *encoder) {
    const td_arg *stream = encoder->options.option[ARG_STREAM];
    const td_request_spec *spec = &encoder->request->spec;
    if (encoder->shares_into) /* early chunks would overwrite what later ones are computed from */
        return false;
    if (stream)
        return stream->value.integer;
    if (encoder->gives_map)
        return false;
    return !spec->has_into || spec->into_size > MAX_UNSTREAMED_BYTES;
}

static void write_out(td_encoder *encoder, const td_region *region) {
    td_request_spec *spec = &encoder->request->spec;
    td_write_string(&encoder->packer, "out");
    msgpack_pack_map(&encoder->packer, 3);
    write_location(encoder, region, spec->into);
    td_write_string(&encoder->packer, "size");
    msgpack_pack_uint64(&encoder->packer, spec->into_size);
    spec->result_kind = RESULT_IN_PLACE;
}

static void write_flag(td_encoder *encoder, const char *key, bool set) {
    if (!set)
        return;
    td_write_string(&encoder->packer, key);
    msgpack_pack_true(&encoder->packer);
}

static void write_options(td_encoder *encoder) {
    const td_arg *const *option = encoder->options.option;
    const td_arg *store = option[ARG_STORE], *timeout = option[ARG_TIMEOUT];
    bool dry = option[ARG_DRY_RUN], profile = option[ARG_PROFILE];
    td_request_spec *spec = &encoder->request->spec;
    if (spec->result_kind == RESULT_ELEMENTS && (store || dry))
        spec->result_kind = RESULT_HEAD;
    const td_region *out = spec->result_kind == RESULT_ELEMENTS ? region_for_result(encoder) : NULL;
    bool stream = spec->result_kind == RESULT_ELEMENTS && !out && wants_stream(encoder);

    msgpack_pack_map(&encoder->packer, 0U + !!store + !!timeout + !!out + dry + profile + stream);
    write_names(encoder, "store", store);
    write_flag(encoder, "dry_run", dry);
    write_flag(encoder, "profile", profile);
    write_flag(encoder, "stream", stream);
    if (out)
        write_out(encoder, out);
    if (timeout) {
        td_write_string(&encoder->packer, "timeout_ms");
        msgpack_pack_int64(&encoder->packer, timeout->value.integer);
    }
}

static void note_destination(td_request_spec *spec, const td_options *options) {
    const td_arg *into = options->option[ARG_INTO], *on_chunk = options->option[ARG_ON_CHUNK];
    if (into) {
        const td_tensor *buffer = into->pointer;
        spec->has_into = true;
        spec->into = buffer->data;
        spec->into_size = td_tensor_bytes(buffer);
    }
    if (on_chunk) {
        spec->on_chunk = on_chunk->value.callback;
        spec->chunk_context = (void *)on_chunk->pointer;
    }
}

static bool write_request(td_encoder *encoder, method_traits method, const td_arg *args,
                          td_error *error) {
    td_request *request = encoder->request;
    const td_options *options = &encoder->options;
    request->spec.result_kind = method.result_kind;
    request->spec.repeatable = method.flags & REPEATABLE;
    encoder->texts_are_names = method.flags & TEXTS_ARE_NAMES;
    encoder->gives_map = method.flags & GIVES_MAP || options->option[ARG_OUTPUT];
    encoder->omits_elements = options->option[ARG_DRY_RUN] && !(method.flags & READS_ELEMENTS);
    note_destination(&request->spec, options);

    msgpack_pack_array(&encoder->packer, 4);
    msgpack_pack_uint8(&encoder->packer, TD_REQUEST);
    msgpack_pack_uint32(&encoder->packer, request->reply.id);
    td_write_string(&encoder->packer, method.name);
    msgpack_pack_array(&encoder->packer, 2);
    msgpack_pack_map(&encoder->packer,
                     options->arguments + !!options->steps + !!options->option[ARG_OUTPUT]);
    write_names(encoder, "outputs", options->option[ARG_OUTPUT]);
    if (!write_arguments(encoder, args, error) || (options->steps && !write_steps(encoder, error)))
        return false;
    write_options(encoder);

    request->spec.size += request->message.size;
    return !encoder->out_of_memory || td_out_of_memory(error);
}

td_request *td_encode(td_requests *requests, const td_regions *regions, const char *method,
                      const td_arg *args, td_error *error) {
    if (!method) {
        td_error_set(error, TD_INVALID_ARGUMENT, "expected a method, got NULL");
        return NULL;
    }
    td_encoder encoder = {.regions = regions};
    msgpack_packer_init(&encoder.packer, &encoder, append);
    if (!td_options_of_request(args, &encoder.options, error))
        return NULL;
    encoder.request = td_request_open(requests, error);
    if (encoder.request && !write_request(&encoder, traits_of(method), args, error)) {
        td_request_close(requests, encoder.request);
        return NULL;
    }
    return encoder.request;
}

td_request *td_encode_internal(td_requests *requests, td_role role, const char *method,
                               const td_arg *args, td_error *error) {
    td_request *request = td_encode(requests, &(td_regions){0}, method, args, error);
    if (request) {
        request->spec.role = role;
        request->spec.repeatable = false;
    }
    return request;
}

bool td_encode_cancel(td_requests *requests, td_request *request, td_error *error) {
    td_request *cancel = td_encode_internal(requests, ROLE_CANCEL, "cancel",
                                            TD_ARGS(td_int_arg("id", request->reply.id)), error);
    if (!cancel)
        return false;
    td_request_move_to_front(requests, cancel);
    request->attempt.is_last = true;
    return true;
}
