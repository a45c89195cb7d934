#include "client/encoder.h"

#include "proto/scanner.h"

#include <string.h>

/* Up to here, copying elements is cheaper than another piece in the write. */
enum { MAX_COPIED_BYTES = 2048 };

int td_encoder_append(void *context, const char *bytes, size_t size) {
    td_encoder *coder = context;
    if (!td_buffer_append(&coder->request->message, bytes, size))
        coder->out_of_memory = true;
    return 0;
}

static void write_elements(td_encoder *coder, const void *bytes, size_t size) {
    td_request *request = coder->request;
    msgpack_pack_bin(&coder->packer, size);
    if (size == 0)
        return;
    td_splice splice = {request->message.size, bytes, size, size <= MAX_COPIED_BYTES};
    coder->out_of_memory |= !td_buffer_append(&request->splices, &splice, sizeof splice);
    if (splice.copied)
        td_encoder_append(coder, bytes, size);
    else
        request->order.size += size;
}

static bool overlaps_into(const td_order *order, const void *bytes, size_t size) {
    uintptr_t start = (uintptr_t)bytes, into = (uintptr_t)order->into;
    return start < into + order->into_size && into < start + size;
}

static bool write_tensor(td_encoder *coder, const td_tensor *tensor, td_error *error) {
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
static bool is_earlier_step(const td_encoder *coder, const char *name) {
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

static bool write_text(td_encoder *coder, const td_arg *arg, td_error *error) {
    const char *text = arg->pointer;
    if (!text)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a string, got NULL");
    td_order *order = &coder->request->order;
    if (order->repeatable && (arg->kind == ARG_NAMED || coder->texts_are_names))
        order->repeatable = td_name_is_public(td_text_of(text)) || is_earlier_step(coder, text);
    td_write_string(&coder->packer, text);
    return true;
}

static bool write_integers(td_encoder *coder, const int64_t *values, size_t count,
                           td_error *error) {
    if (count > TD_MAX_VALUES)
        return td_fail(error, TD_TOO_LARGE, "a list has more than %d values", TD_MAX_VALUES);
    if (count > 0 && !values)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected %zu integers, got NULL", count);
    msgpack_pack_array(&coder->packer, count);
    for (size_t i = 0; i < count; i++)
        msgpack_pack_int64(&coder->packer, values[i]);
    return true;
}

static bool write_value(td_encoder *coder, const td_arg *arg, int depth, td_error *error);

static bool write_list(td_encoder *coder, const td_arg *items, int depth, td_error *error) {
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

static bool write_value(td_encoder *coder, const td_arg *arg, int depth, td_error *error) {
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

bool td_write_arguments(td_encoder *coder, const td_arg *args, td_error *error) {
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
