#include "client/lib/request.h"

#include <stdlib.h>

enum { FIRST_BUCKET_COUNT = 16, MAX_FREE_BYTES = 64 << 20 };

bool td_out_of_memory(td_error *error) {
    return td_fail(error, TD_NO_MEMORY, "out of memory");
}

void td_requests_init(td_requests *requests) {
    *requests = (td_requests){0};
    for (size_t state = 0; state < REQUEST_STATES; state++)
        TAILQ_INIT(&requests->queues[state]);
}

static void destroy(td_request *request) {
    free(request->message.bytes);
    free(request->splices.bytes);
    free(request->relocations.bytes);
    free(request->result.bytes);
    free(request->results.bytes);
    free(request->profile.bytes);
    free(request);
}

void td_requests_destroy(td_requests *requests) {
    for (td_request_state state = 0; state < REQUEST_STATES; state++) {
        td_request *next = td_request_first(requests, state);
        while (next) {
            td_request *request = next;
            next = TAILQ_NEXT(request, in_queue);
            destroy(request);
        }
    }
    free(requests->buckets);
}

/* Ids count up, so their low bits spread them evenly. */
static td_request **bucket_of(const td_requests *requests, uint32_t id) {
    return &requests->buckets[id & (requests->bucket_count - 1)];
}

static void add_to_bucket(td_requests *requests, td_request *request) {
    td_request **bucket = bucket_of(requests, request->reply.id);
    request->next_in_bucket = *bucket;
    *bucket = request;
}

static bool grow_buckets(td_requests *requests) {
    size_t count = requests->bucket_count ? 2 * requests->bucket_count : FIRST_BUCKET_COUNT;
    td_request **buckets = calloc(count, sizeof(td_request *));
    if (!buckets)
        return false;
    free(requests->buckets);
    requests->buckets = buckets;
    requests->bucket_count = count;
    for (td_request_state state = REQUEST_FREE + 1; state < REQUEST_STATES; state++) {
        td_request *request;
        TAILQ_FOREACH (request, &requests->queues[state], in_queue)
            add_to_bucket(requests, request);
    }
    return true;
}

td_request *td_request_find(const td_requests *requests, uint32_t id) {
    td_request *request = requests->buckets ? *bucket_of(requests, id) : NULL;
    while (request && request->reply.id != id)
        request = request->next_in_bucket;
    return request;
}

static size_t footprint(const td_request *request) {
    return sizeof *request + request->message.capacity + request->splices.capacity +
           request->relocations.capacity + request->result.capacity + request->results.capacity +
           request->profile.capacity;
}

static td_request *reuse_or_allocate(td_requests *requests) {
    td_request *request = td_request_first(requests, REQUEST_FREE);
    if (!request)
        return calloc(1, sizeof *request);
    TAILQ_REMOVE(&requests->queues[REQUEST_FREE], request, in_queue);
    requests->free_bytes -= footprint(request);
    return request;
}

static uint32_t unused_id(td_requests *requests) {
    do
        requests->last_id++;
    while (requests->last_id == 0 || td_request_find(requests, requests->last_id));
    return requests->last_id;
}

/* Clears field by field, to skip the 500 bytes of the error's message. */
static void clear_attempt(td_request *request) {
    request->attempt = (td_attempt){0};
    request->reply.error.code = TD_OK;
    request->reply.error.message[0] = '\0';
    request->reply.tensor = (td_tensor){0};
    request->reply.value = request->reply.profile = (td_value){.key = "", .text = ""};
    request->reply.result_count = 0;
    request->reply.results = NULL;
}

td_request *td_request_open(td_requests *requests, td_error *error) {
    bool has_bucket = requests->count < requests->bucket_count || grow_buckets(requests);
    td_request *request = has_bucket ? reuse_or_allocate(requests) : NULL;
    if (!request) {
        td_out_of_memory(error);
        return NULL;
    }
    clear_attempt(request);
    request->reply.id = unused_id(requests);
    request->reply.context = NULL;
    request->reply.retries = 0;
    request->spec = (td_request_spec){.descriptor = -1};
    request->message.size = request->splices.size = request->relocations.size = 0;
    request->state = REQUEST_UNSENT;
    TAILQ_INSERT_TAIL(&requests->queues[REQUEST_UNSENT], request, in_queue);
    add_to_bucket(requests, request);
    requests->count++;
    return request;
}

void td_request_close(td_requests *requests, td_request *request) {
    td_request **link = bucket_of(requests, request->reply.id);
    while (*link != request)
        link = &(*link)->next_in_bucket;
    *link = request->next_in_bucket;
    requests->count--;
    TAILQ_REMOVE(&requests->queues[request->state], request, in_queue);
    if (requests->free_bytes + footprint(request) > MAX_FREE_BYTES) {
        destroy(request);
        return;
    }
    requests->free_bytes += footprint(request);
    request->state = REQUEST_FREE;
    TAILQ_INSERT_HEAD(&requests->queues[REQUEST_FREE], request, in_queue);
}

/* With no `previous`, it comes first. */
static void move_after(td_requests *requests, td_request *request, td_request_state state,
                       td_request *previous) {
    TAILQ_REMOVE(&requests->queues[request->state], request, in_queue);
    request->state = state;
    if (previous)
        TAILQ_INSERT_AFTER(&requests->queues[state], previous, request, in_queue);
    else
        TAILQ_INSERT_HEAD(&requests->queues[state], request, in_queue);
}

void td_request_move(td_requests *requests, td_request *request, td_request_state state) {
    move_after(requests, request, state, TAILQ_LAST(&requests->queues[state], td_queue));
}

void td_request_move_to_front(td_requests *requests, td_request *request) {
    td_request *first = td_request_first(requests, REQUEST_UNSENT);
    move_after(requests, request, REQUEST_UNSENT, first->attempt.written ? first : NULL);
}

void td_request_back_off(td_requests *requests, td_request *request, int64_t due_ms) {
    clear_attempt(request);
    request->attempt.due_ms = due_ms;
    td_request *previous = TAILQ_LAST(&requests->queues[REQUEST_BACKOFF], td_queue);
    while (previous && previous->attempt.due_ms > due_ms)
        previous = TAILQ_PREV(previous, td_queue, in_queue);
    move_after(requests, request, REQUEST_BACKOFF, previous);
}

void td_request_renew(td_request *request) {
    const td_splice *splices = (const td_splice *)request->splices.bytes;
    for (size_t i = 0; i < request->splices.size / sizeof *splices; i++) {
        if (splices[i].copied)
            memcpy(request->message.bytes + splices[i].offset, splices[i].bytes, splices[i].size);
    }
    clear_attempt(request);
    request->reply.retries = 0;
}
