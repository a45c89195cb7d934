#include "client/tools/bench/connection.h"

#include "proto/tensor.h"

#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64 };

const char *const transport_names[TRANSPORT_COUNT] = {"inline", "stream", "shared", "json"};

struct result_buffer {
    struct result_buffer *next_free;
    size_t call_index;
    int64_t start_ns;
    unsigned char *result;
    td_reply *reply; /* to its last request, while it is free */
};

static bool share_calls(struct connection *connection, td_error *error) {
    const struct workload *workload = connection->traffic->workload;
    connection->shared_calls = arena_allocate(workload->count, sizeof *connection->shared_calls);
    for (size_t i = 0; i < workload->count; i++) {
        const struct mix_entry *entry = &workload->mix->entries[i];
        struct rpc_call *copy = &connection->shared_calls[i];
        if (!call_parse(copy, workload->catalog, entry->words, entry->word_count, error) ||
            !call_share(copy, &workload->calls[i].call, connection->client, error))
            return false;
    }
    return true;
}

static bool allocate_results(struct connection *connection, td_tensor *results, td_error *error) {
    if (!td_tensor_check(results, error))
        return false;
    if (connection->traffic->transport != TRANSPORT_SHARED) {
        connection->private_results = aligned_alloc(CACHE_LINE, td_tensor_bytes(results));
        results->data = connection->private_results;
        return results->data || td_fail(error, TD_NO_MEMORY, "no memory for the results");
    }
    if (!td_alloc(connection->client, results, error))
        return false;
    if (!td_is_shared(connection->client, results))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "--transport shared needs a Unix socket, and regions to spare");
    return share_calls(connection, error);
}

static void release_buffer(struct connection *connection, struct result_buffer *buffer) {
    buffer->next_free = connection->free_buffers;
    connection->free_buffers = buffer;
}

bool connection_open(struct connection *connection, const struct traffic *traffic, int depth,
                     td_error *error) {
    *connection = (struct connection){.traffic = traffic, .watched.descriptor = -1};
    size_t stride = (traffic->workload->largest_result_bytes / CACHE_LINE + 1) * CACHE_LINE;
    td_tensor results = {TD_UINT8, 2, {depth, (int64_t)stride}, NULL};
    if (traffic->http)
        connection->link = http_link_open(traffic->http, depth, error);
    else
        connection->client = command_line_connect(traffic->line, error);
    if (!(connection->link || connection->client) || !allocate_results(connection, &results, error))
        return false;
    struct result_buffer *buffers = arena_allocate((size_t)depth, sizeof *buffers);
    for (size_t i = (size_t)depth; i-- > 0;) {
        buffers[i].result = (unsigned char *)results.data + i * stride;
        release_buffer(connection, &buffers[i]);
    }
    return true;
}

static bool send_anew(struct connection *connection, struct result_buffer *buffer,
                      size_t call_index, td_error *error) {
    struct workload_call *chosen = &connection->traffic->workload->calls[call_index];
    struct rpc_call *request =
        connection->shared_calls ? &connection->shared_calls[call_index] : &chosen->call;
    td_tensor result = {TD_UINT8, 1, {(int64_t)chosen->result_bytes}, buffer->result};
    td_arg options[MAX_CALL_OPTIONS] = {connection->traffic->deadline};
    if (request->gives_elements)
        options[1] = td_into(&result);
    if (request->gives_elements && !connection->shared_calls)
        options[2] = td_stream(connection->traffic->transport == TRANSPORT_STREAM);
    return td_send(connection->client, request->method, call_args(request, options), buffer, error);
}

static bool send_from(struct connection *connection, struct result_buffer *buffer,
                      size_t call_index, td_error *error) {
    td_reply *last = buffer->reply;
    buffer->reply = NULL;
    /* While a new connection attaches its regions, tensors go inline, and would stay so. */
    bool may_differ = buffer->call_index != call_index ||
                      (connection->shared_calls && connection->traffic->line->retries > 0);
    if (last && !may_differ && td_resend(connection->client, last, NULL))
        return true;
    td_release(connection->client, last);
    return send_anew(connection, buffer, call_index, error);
}

/* A result that was never written must not pass for the last one in this buffer. */
static void spoil_result(const struct result_buffer *buffer, const struct workload_call *next) {
    if (next->result_bytes == 0)
        return;
    const unsigned char *first = next->first->tensor.data;
    size_t last = next->result_bytes - 1;
    buffer->result[0] = (unsigned char)~first[0];
    buffer->result[last] = (unsigned char)~first[last];
}

bool connection_send(struct connection *connection, size_t call_index, int64_t start_ns,
                     struct counters *counters) {
    struct result_buffer *buffer = connection->free_buffers;
    spoil_result(buffer, &connection->traffic->workload->calls[call_index]);
    td_error error;
    if (connection->link) {
        http_link_send(connection->link,
                       connection->traffic->workload->calls[call_index].http_request, buffer);
    } else if (!send_from(connection, buffer, call_index, &error)) {
        count_failure(counters, call_index, td_code_name(error.code), error.message);
        connection->broken = true;
        return false;
    }
    connection->free_buffers = buffer->next_free;
    buffer->call_index = call_index;
    buffer->start_ns = start_ns;
    return true;
}

static bool are_equal(const td_tensor *a, const td_tensor *b) {
    return a->dtype == b->dtype && td_same_shape(a, b) &&
           memcmp(a->data, b->data, td_tensor_bytes(a)) == 0;
}

static bool is_due_for_check(struct connection *connection) {
    bool is_due = ++connection->unchecked == connection->traffic->check_every;
    connection->unchecked = is_due ? 0 : connection->unchecked;
    return is_due;
}

static bool passes_check(struct connection *connection, const struct workload_call *sent,
                         const td_reply *reply) {
    if (!sent->call.gives_elements || !is_due_for_check(connection))
        return true;
    bool equal = reply->result_count == sent->first->result_count;
    for (size_t i = 0; equal && i < reply->result_count; i++)
        equal = are_equal(&reply->results[i].tensor, &sent->first->results[i].tensor);
    return equal;
}

static bool ends_connection(td_code code) {
    return code == TD_DISCONNECTED || code == TD_TIMED_OUT || code == TD_PROTOCOL ||
           code == TD_UNAUTHENTICATED;
}

static void count(struct connection *connection, struct result_buffer *buffer,
                  const td_error *error, bool is_right, int64_t end_ns, struct counters *counters) {
    size_t index = buffer->call_index;
    if (error->code != TD_OK)
        count_failure(counters, index, td_code_name(error->code), error->message);
    else if (!is_right)
        count_failure(counters, index, WRONG_RESULT, "a result differs from the first one");
    else
        count_success(counters, index, end_ns - buffer->start_ns,
                      connection->traffic->workload->calls[index].bytes);
    connection->broken |= ends_connection(error->code);
    release_buffer(connection, buffer);
}

int connection_collect(struct connection *connection, int64_t end_ns, struct counters *counters) {
    const struct workload_call *calls = connection->traffic->workload->calls;
    int collected = 0;
    for (struct http_reply reply; connection->link && http_link_take(connection->link, &reply);
         collected++) {
        struct result_buffer *buffer = reply.context;
        bool is_right = reply.error.code != TD_OK || !is_due_for_check(connection) ||
                        td_text_compare(reply.body, calls[buffer->call_index].first_body) == 0;
        count(connection, buffer, &reply.error, is_right, end_ns, counters);
    }
    for (td_reply *reply; connection->client && (reply = td_take(connection->client));
         collected++) {
        struct result_buffer *buffer = reply->context;
        bool is_right = reply->error.code != TD_OK ||
                        passes_check(connection, &calls[buffer->call_index], reply);
        counters->retries += reply->retries;
        buffer->reply = reply;
        count(connection, buffer, &reply->error, is_right, end_ns, counters);
    }
    return collected;
}

td_watch connection_watch(const struct connection *connection) {
    return connection->link ? http_link_watch(connection->link) : td_watch_of(connection->client);
}

void connection_progress(struct connection *connection, short events) {
    if (connection->link)
        http_link_progress(connection->link, events);
    else
        td_progress(connection->client, events);
}

void connection_close(struct connection *connection) {
    http_link_close(connection->link);
    td_close(connection->client);
    free(connection->private_results);
}
