#include "client/lib/response.h"

#include "client/lib/encoder.h"
#include "client/lib/value.h"

#include <inttypes.h>

/* Each of several results starts at a multiple of this many bytes. */
enum { RESULT_ALIGNMENT = 64 };

static bool protocol_error(td_error *error, const char *what) {
    return td_fail(error, TD_PROTOCOL, "the daemon sent %s", what);
}

/* The first `count` items of a list. Later versions may add more. */
static const msgpack_object *items_of(const msgpack_object *list, uint32_t count) {
    bool enough = list->type == MSGPACK_OBJECT_ARRAY && list->via.array.size >= count;
    return enough ? list->via.array.ptr : NULL;
}

/* Tells a map of named tensors from one tensor, whose `dtype` is text. */
static bool is_result_map(const msgpack_object *result) {
    return result->type == MSGPACK_OBJECT_MAP && result->via.map.size > 0 &&
           result->via.map.ptr[0].val.type == MSGPACK_OBJECT_MAP &&
           !td_read_text(td_map_find(result, "dtype"), &(td_text){0});
}

const msgpack_object *td_elements_in(const td_envelope *message) {
    if (message->kind == TD_RESPONSE)
        return is_result_map(message->result) ? NULL : td_map_find(message->result, "data");
    const msgpack_object *items = items_of(message->params, 3);
    return items && td_text_is(message->name, "chunk") ? &items[2] : NULL;
}

/* A code from a later version, or one that is not the daemon's to send, counts as `protocol`. */
static bool read_error(const msgpack_object *pair, td_error *error) {
    const msgpack_object *items = items_of(pair, 2);
    td_text name, message;
    if (!items || !td_read_text(&items[0], &name) || !td_read_text(&items[1], &message))
        return false;
    td_escape(message, error->message, sizeof error->message);
    if (!td_code_parse(name, &error->code) || !td_code_is_sent(error->code)) {
        error->code = TD_PROTOCOL;
        td_error_prefix(error, "%s: ", td_quote(name).string);
    }
    return true;
}

static bool read_head(const msgpack_object *map, td_tensor *head, td_error *error) {
    if (td_read_tensor_head(td_map_find(map, "dtype"), td_map_find(map, "shape"), head, error))
        return true;
    td_error_prefix(error, "the daemon sent no tensor: ");
    error->code = TD_PROTOCOL;
    return false;
}

/* A response to a partly written request is refused, as the writer still needs its tensors. */
static td_request *find_sent(td_requests *requests, uint64_t id, td_error *error) {
    td_request *request = id <= UINT32_MAX ? td_request_find(requests, (uint32_t)id) : NULL;
    if (request && request->state == REQUEST_SENT)
        return request;
    td_error_set(error, TD_PROTOCOL, "the daemon answered the request %" PRIu64 ", not in flight",
                 id);
    return NULL;
}

static bool has_failed(const td_request *request) {
    return request->reply.error.code != TD_OK;
}

static void set_results(td_request *request, const td_result *results, size_t count) {
    request->reply.results = results;
    request->reply.result_count = count;
    request->reply.tensor = results->tensor;
}

/* Returns where `size` bytes of results go. With NULL, they go elsewhere or the request has failed.
 * `lone` is the result, if there is just one. */
static char *find_destination(td_request *request, size_t size, const td_tensor *lone) {
    const td_request_spec *spec = &request->spec;
    td_error *error = &request->reply.error;
    if (spec->result_kind == RESULT_HEAD || spec->on_chunk)
        return NULL;
    if (!spec->has_into) {
        if (!td_buffer_renew(&request->result, size))
            td_error_set(error, TD_NO_MEMORY,
                         "no memory for a result of %zu bytes; td_on_chunk needs none", size);
        return request->result.bytes;
    }
    if (size <= spec->into_size)
        return spec->into;
    if (lone)
        td_error_set(error, TD_INVALID_ARGUMENT,
                     "td_into: the result, %s %s, has %zu bytes, and the buffer %zu",
                     td_dtype_name(lone->dtype), td_shape_phrase(lone).string, size,
                     spec->into_size);
    else
        td_error_set(error, TD_INVALID_ARGUMENT,
                     "td_into: the results take %zu bytes, and the buffer has %zu", size,
                     spec->into_size);
    return NULL;
}

static void begin_result(td_request *request, const td_tensor *head) {
    request->attempt.begun = true;
    request->lone_result = (td_result){"", *head};
    request->lone_result.tensor.data = find_destination(request, td_tensor_bytes(head), head);
    set_results(request, &request->lone_result, 1);
}

/* Finds the place for the next `size` bytes of a result. */
static td_payload next_payload(td_request *request, size_t size) {
    td_payload payload = {.request = request, .size = size};
    if (has_failed(request) || size == 0)
        return payload;
    if (!request->spec.on_chunk)
        payload.destination = (char *)request->reply.tensor.data + request->attempt.received;
    else if (td_buffer_renew(&request->result, size))
        payload.destination = request->result.bytes;
    else
        td_out_of_memory(&request->reply.error);
    return payload;
}

void td_payload_placed(td_requests *requests, const td_payload *payload) {
    td_request *request = payload->request;
    const td_request_spec *spec = &request->spec;
    if (spec->on_chunk && payload->destination) {
        request->attempt.is_last = true;
        if (!spec->on_chunk(spec->chunk_context, &request->reply.tensor, request->attempt.received,
                            payload->destination, payload->size)) {
            td_error_set(&request->reply.error, TD_CANCELLED, "the chunk callback ended the call");
            if (!payload->answers)
                td_encode_cancel(requests, request, &(td_error){0}); /* it only saves time */
        }
    }
    request->attempt.received += payload->size;
    if (payload->answers)
        td_request_move(requests, request, REQUEST_ANSWERED);
}

static bool accept_begin(td_requests *requests, const td_envelope *message, td_error *error) {
    const msgpack_object *items = items_of(message->params, 2);
    uint64_t id;
    if (!td_read_unsigned(items, &id))
        return protocol_error(error, "a malformed `begin`");
    td_request *request = find_sent(requests, id, error);
    td_tensor head;
    if (!request || !read_head(&items[1], &head, error))
        return false;
    if (request->spec.result_kind != RESULT_ELEMENTS || request->attempt.begun)
        return protocol_error(error, "a `begin` out of order");
    begin_result(request, &head);
    if (has_failed(request))
        td_encode_cancel(requests, request, &(td_error){0}); /* it only saves time */
    return true;
}

static bool accept_chunk(td_requests *requests, const td_envelope *message, size_t missing,
                         td_payload *payload, td_error *error) {
    const msgpack_object *items = items_of(message->params, 3);
    uint64_t id, offset;
    td_text bytes;
    if (!td_read_unsigned(items, &id) || !td_read_unsigned(&items[1], &offset) ||
        !td_read_text(&items[2], &bytes))
        return protocol_error(error, "a malformed chunk");
    td_request *request = find_sent(requests, id, error);
    if (!request)
        return false;
    size_t size = bytes.length + missing;
    if (!request->attempt.begun || offset != request->attempt.received)
        return protocol_error(error, "a chunk out of order");
    if (size > TD_MAX_CHUNK_BYTES || size > td_tensor_bytes(&request->reply.tensor) - offset)
        return protocol_error(error, "a chunk that is too long");
    *payload = next_payload(request, size);
    return true;
}

static bool accept_tensor(td_request *request, const td_envelope *message, size_t missing,
                          td_payload *payload, td_error *error) {
    td_tensor head;
    if (!read_head(message->result, &head, error))
        return false;
    const td_tensor *begun = &request->reply.tensor;
    if (request->attempt.begun) {
        bool whole = head.dtype == begun->dtype && td_same_shape(&head, begun) &&
                     request->attempt.received == td_tensor_bytes(begun);
        return whole || protocol_error(error, "a stream that is not its result");
    }
    if (request->spec.result_kind != RESULT_ELEMENTS) {
        begin_result(request, &head);
        return true;
    }
    td_text bytes = {0};
    td_read_text(td_elements_in(message), &bytes);
    if (bytes.length + missing != td_tensor_bytes(&head))
        return protocol_error(error, "a tensor whose data does not fit its shape");
    begin_result(request, &head);
    *payload = next_payload(request, td_tensor_bytes(&head));
    payload->answers = true;
    return true;
}

static size_t align_result(size_t offset) {
    return (offset + RESULT_ALIGNMENT - 1) / RESULT_ALIGNMENT * RESULT_ALIGNMENT;
}

/* Reads the names, dtypes and shapes into `request->results`, and adds up the results' `size`. */
static bool read_result_heads(td_request *request, const msgpack_object_map *map, size_t *size,
                              td_error *error) {
    size_t index_bytes = map->size * sizeof(td_result);
    td_text name, elements;
    for (uint32_t i = 0; i < map->size; i++) {
        if (!td_read_text(&map->ptr[i].key, &name))
            return protocol_error(error, "a result without a name");
        index_bytes += name.length + 1;
    }
    if (!td_buffer_renew(&request->results, index_bytes))
        return td_out_of_memory(error);
    td_result *results = (td_result *)request->results.bytes;
    char *text = (char *)(results + map->size);
    for (uint32_t i = 0; i < map->size; i++) {
        const msgpack_object *tensor = &map->ptr[i].val;
        td_read_text(&map->ptr[i].key, &name);
        results[i].name = td_copy_text(name, &text);
        if (!read_head(tensor, &results[i].tensor, error))
            return false;
        size_t bytes = td_tensor_bytes(&results[i].tensor);
        if (request->spec.result_kind == RESULT_ELEMENTS &&
            (td_read_text(td_map_find(tensor, "data"), &elements) ? elements.length : 0) != bytes)
            return protocol_error(error, "a tensor whose data does not fit its shape");
        *size = align_result(*size) + bytes;
        if (*size > SIZE_MAX / 2)
            return protocol_error(error, "results that no memory can hold");
    }
    return true;
}

/* Several results lie as the daemon lays them out in shared memory, on any transport. */
static bool accept_result_map(td_request *request, const msgpack_object_map *map, td_error *error) {
    size_t size = 0;
    if (request->attempt.begun)
        return protocol_error(error, "a stream that is not its result");
    if (!read_result_heads(request, map, &size, error))
        return false;
    if (request->spec.on_chunk && request->spec.result_kind == RESULT_ELEMENTS)
        td_error_set(&request->reply.error, TD_INVALID_ARGUMENT,
                     "td_on_chunk: named results are not streamed");
    td_result *results = (td_result *)request->results.bytes;
    char *destination = find_destination(request, size, NULL);
    for (size_t i = 0, offset = 0; destination && i < map->size; i++) {
        td_tensor *tensor = &results[i].tensor;
        tensor->data = destination + align_result(offset);
        offset = align_result(offset) + td_tensor_bytes(tensor);
        td_text elements;
        if (request->spec.result_kind == RESULT_ELEMENTS &&
            td_read_text(td_map_find(&map->ptr[i].val, "data"), &elements) && elements.length > 0)
            memcpy(tensor->data, elements.bytes, elements.length);
    }
    set_results(request, results, map->size);
    return true;
}

static bool accept_profile(td_requests *requests, const td_envelope *message, td_error *error) {
    const msgpack_object *items = items_of(message->params, 2);
    uint64_t id;
    if (!td_read_unsigned(items, &id))
        return protocol_error(error, "a malformed `profile`");
    td_request *request = find_sent(requests, id, error);
    if (!request)
        return false;
    return td_value_copy(&items[1], &request->reply.profile, &request->profile) ||
           td_out_of_memory(error);
}

static bool accept_response(td_requests *requests, const td_envelope *message, size_t missing,
                            td_payload *payload, td_error *error) {
    td_request *request = find_sent(requests, message->id, error);
    if (!request)
        return false;
    td_reply *reply = &request->reply;
    if (message->error) {
        if (!has_failed(request) && !read_error(message->error, &reply->error))
            return protocol_error(error, "a malformed error");
    } else if (request->spec.result_kind == RESULT_VALUE) {
        if (!td_value_copy(message->result, &reply->value, &request->result))
            td_out_of_memory(&reply->error);
    } else if (is_result_map(message->result)) {
        if (!accept_result_map(request, &message->result->via.map, error))
            return false;
    } else if (!accept_tensor(request, message, missing, payload, error)) {
        return false;
    }
    if (!payload->request)
        td_request_move(requests, request, REQUEST_ANSWERED);
    return true;
}

bool td_accept(td_requests *requests, const td_envelope *message, size_t missing,
               td_payload *payload, td_error *error) {
    *payload = (td_payload){0};
    if (message->kind == TD_RESPONSE)
        return accept_response(requests, message, missing, payload, error);
    if (message->kind == TD_REQUEST)
        return protocol_error(error, "a request");
    if (td_text_is(message->name, "chunk"))
        return accept_chunk(requests, message, missing, payload, error);
    if (td_text_is(message->name, "begin"))
        return accept_begin(requests, message, error);
    if (td_text_is(message->name, "profile"))
        return accept_profile(requests, message, error);
    if (!td_text_is(message->name, "fatal"))
        return true;
    if (!read_error(message->params, error))
        protocol_error(error, "a malformed `fatal`");
    return false;
}
