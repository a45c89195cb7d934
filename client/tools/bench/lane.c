#include "client/tools/bench/lane.h"

#include "proto/tensor.h"

#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64 };

const char *const transport_names[TRANSPORT_COUNT] = {"inline", "stream", "shared"};

struct place {
    place *next_vacant;
    size_t task;
    int64_t start_ns;
    unsigned char *result;
    td_reply *reply; /* to its last request, while it is vacant */
};

static bool no_memory(td_error *error) {
    return td_fail(error, TD_NO_MEMORY, "no memory for a connection's requests and results");
}

static bool share_calls(lane *opened, td_error *error) {
    const workload *work = opened->sent->work;
    opened->shared_calls = calloc(work->count, sizeof *opened->shared_calls);
    if (!opened->shared_calls)
        return no_memory(error);
    for (size_t i = 0; i < work->count; i++) {
        const mix_entry *entry = &work->calls->entries[i];
        call *copy = &opened->shared_calls[i];
        if (!call_parse(copy, work->ops, entry->words, entry->word_count, error) ||
            !call_share(copy, &work->tasks[i].call, opened->client, error))
            return false;
    }
    return true;
}

static bool allocate_results(lane *opened, td_tensor *results, td_error *error) {
    if (!td_tensor_check(results, error))
        return false;
    if (opened->sent->transport != TRANSPORT_SHARED) {
        opened->private_results = aligned_alloc(CACHE_LINE, td_tensor_bytes(results));
        results->data = opened->private_results;
        return results->data || no_memory(error);
    }
    if (!td_alloc(opened->client, results, error))
        return false;
    if (!td_is_shared(opened->client, results))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "--transport shared needs a Unix socket, and regions to spare");
    return share_calls(opened, error);
}

static void vacate(lane *on, place *used) {
    used->next_vacant = on->vacant;
    on->vacant = used;
}

bool lane_open(lane *opened, const traffic *sent, int depth, td_error *error) {
    *opened = (lane){.sent = sent, .watched.descriptor = -1};
    size_t room = (sent->work->largest_result_bytes / CACHE_LINE + 1) * CACHE_LINE;
    td_tensor results = {TD_UINT8, 2, {depth, (int64_t)room}, NULL};
    opened->client = command_line_connect(sent->line, error);
    if (!opened->client || !allocate_results(opened, &results, error))
        return false;
    opened->places = calloc((size_t)depth, sizeof *opened->places);
    if (!opened->places)
        return no_memory(error);
    for (size_t i = (size_t)depth; i-- > 0;) {
        opened->places[i].result = (unsigned char *)results.data + i * room;
        vacate(opened, &opened->places[i]);
    }
    return true;
}

static bool send_anew(lane *on, place *used, size_t task_index, td_error *error) {
    task *chosen = &on->sent->work->tasks[task_index];
    call *request = on->shared_calls ? &on->shared_calls[task_index] : &chosen->call;
    td_tensor result = chosen->first;
    result.data = used->result;
    td_arg options[MAX_CALL_OPTIONS] = {on->sent->deadline};
    if (request->gives_elements)
        options[1] = td_into(&result);
    if (request->gives_elements && !on->shared_calls)
        options[2] = td_stream(on->sent->transport == TRANSPORT_STREAM);
    return td_send(on->client, request->method, call_args(request, options), used, error);
}

static bool send_from(lane *on, place *used, size_t task_index, td_error *error) {
    td_reply *last = used->reply;
    used->reply = NULL;
    /* While a new connection attaches its regions, tensors go inline, and would stay so. */
    bool may_differ = used->task != task_index || (on->shared_calls && on->sent->line->retries > 0);
    if (last && !may_differ && td_resend(on->client, last, NULL))
        return true;
    td_release(on->client, last);
    return send_anew(on, used, task_index, error);
}

/* A result that was never written must not pass for the last one in this place. */
static void spoil_result(const place *used, const task *next) {
    if (next->first_bytes == 0)
        return;
    const unsigned char *first = next->first.data;
    used->result[0] = (unsigned char)~first[0];
    used->result[next->first_bytes - 1] = (unsigned char)~first[next->first_bytes - 1];
}

bool lane_send(lane *on, size_t task_index, int64_t start_ns, tally *counts) {
    place *used = on->vacant;
    spoil_result(used, &on->sent->work->tasks[task_index]);
    td_error error;
    if (!send_from(on, used, task_index, &error)) {
        tally_failure(counts, task_index, td_code_name(error.code), error.message);
        on->broken = true;
        return false;
    }
    on->vacant = used->next_vacant;
    used->task = task_index;
    used->start_ns = start_ns;
    return true;
}

static bool passes_check(lane *on, const task *sent, const place *used, const td_tensor *result) {
    if (!sent->call.gives_elements || ++on->unchecked != on->sent->check_every)
        return true;
    on->unchecked = 0;
    return result->dtype == sent->first.dtype && td_same_shape(result, &sent->first) &&
           (sent->first_bytes == 0 ||
            memcmp(used->result, sent->first.data, sent->first_bytes) == 0);
}

static bool ends_connection(td_code code) {
    return code == TD_DISCONNECTED || code == TD_TIMED_OUT || code == TD_PROTOCOL ||
           code == TD_UNAUTHENTICATED;
}

int lane_collect(lane *on, int64_t end_ns, tally *counts) {
    int collected = 0;
    for (td_reply *reply; (reply = td_take(on->client)); collected++) {
        place *used = reply->context;
        const task *sent = &on->sent->work->tasks[used->task];
        if (reply->error.code != TD_OK)
            tally_failure(counts, used->task, td_code_name(reply->error.code),
                          reply->error.message);
        else if (!passes_check(on, sent, used, &reply->tensor))
            tally_failure(counts, used->task, WRONG_RESULT, "a result differs from the first one");
        else
            tally_success(counts, used->task, end_ns - used->start_ns, sent->bytes);
        counts->retries += reply->retries;
        on->broken |= ends_connection(reply->error.code);
        used->reply = reply;
        vacate(on, used);
    }
    return collected;
}

void lane_close(lane *opened) {
    td_close(opened->client);
    for (size_t i = 0; opened->shared_calls && i < opened->sent->work->count; i++)
        call_free(&opened->shared_calls[i]);
    free(opened->shared_calls);
    free(opened->private_results);
    free(opened->places);
}
