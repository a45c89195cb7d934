#include "client/request.h"

#include <stdlib.h>

enum { FIRST_BUCKET_COUNT = 16, MAX_SPARE_BYTES = 64 << 20 };

bool td_out_of_memory(td_error *error) {
    return td_fail(error, TD_NO_MEMORY, "out of memory");
}

void td_requests_init(td_requests *requests) {
    *requests = (td_requests){0};
    for (size_t stage = 0; stage < STAGES; stage++)
        TAILQ_INIT(&requests->queues[stage]);
}

static void destroy(td_request *request) {
    free(request->message.bytes);
    free(request->splices.bytes);
    free(request->result.bytes);
    free(request);
}

void td_requests_destroy(td_requests *requests) {
    for (td_stage stage = 0; stage < STAGES; stage++) {
        td_request *next = td_request_first(requests, stage);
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
    for (td_stage stage = STAGE_SPARE + 1; stage < STAGES; stage++) {
        td_request *request;
        TAILQ_FOREACH (request, &requests->queues[stage], in_queue)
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
           request->result.capacity;
}

static td_request *reuse_or_allocate(td_requests *requests) {
    td_request *request = td_request_first(requests, STAGE_SPARE);
    if (!request)
        return calloc(1, sizeof *request);
    TAILQ_REMOVE(&requests->queues[STAGE_SPARE], request, in_queue);
    requests->spare_bytes -= footprint(request);
    return request;
}

static uint32_t unused_id(td_requests *requests) {
    do
        requests->last_id++;
    while (requests->last_id == 0 || td_request_find(requests, requests->last_id));
    return requests->last_id;
}

/* Field by field, since most of a reply is room for a message. */
static void clear_attempt(td_request *request) {
    request->attempt = (td_attempt){0};
    request->reply.error.code = TD_OK;
    request->reply.error.message[0] = '\0';
    request->reply.tensor = (td_tensor){0};
    request->reply.value = (td_value){.key = "", .text = ""};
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
    request->order = (td_order){.descriptor = -1};
    request->message.size = request->splices.size = 0;
    request->stage = STAGE_UNSENT;
    TAILQ_INSERT_TAIL(&requests->queues[STAGE_UNSENT], request, in_queue);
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
    TAILQ_REMOVE(&requests->queues[request->stage], request, in_queue);
    if (requests->spare_bytes + footprint(request) > MAX_SPARE_BYTES) {
        destroy(request);
        return;
    }
    requests->spare_bytes += footprint(request);
    request->stage = STAGE_SPARE;
    TAILQ_INSERT_HEAD(&requests->queues[STAGE_SPARE], request, in_queue);
}

/* With no `previous`, it comes first. */
static void move_after(td_requests *requests, td_request *request, td_stage stage,
                       td_request *previous) {
    TAILQ_REMOVE(&requests->queues[request->stage], request, in_queue);
    request->stage = stage;
    if (previous)
        TAILQ_INSERT_AFTER(&requests->queues[stage], previous, request, in_queue);
    else
        TAILQ_INSERT_HEAD(&requests->queues[stage], request, in_queue);
}

void td_request_move(td_requests *requests, td_request *request, td_stage stage) {
    move_after(requests, request, stage, TAILQ_LAST(&requests->queues[stage], td_queue));
}

void td_request_hurry(td_requests *requests, td_request *request) {
    td_request *first = td_request_first(requests, STAGE_UNSENT);
    move_after(requests, request, STAGE_UNSENT, first->attempt.written ? first : NULL);
}

void td_request_rest(td_requests *requests, td_request *request, int64_t due_ms) {
    clear_attempt(request);
    request->attempt.due_ms = due_ms;
    td_request *previous = TAILQ_LAST(&requests->queues[STAGE_RESTING], td_queue);
    while (previous && previous->attempt.due_ms > due_ms)
        previous = TAILQ_PREV(previous, td_queue, in_queue);
    move_after(requests, request, STAGE_RESTING, previous);
}

void td_request_renew(td_requests *requests, td_request *request) {
    const td_splice *splices = (const td_splice *)request->splices.bytes;
    for (size_t i = 0; i < request->splices.size / sizeof *splices; i++) {
        if (splices[i].copied)
            memcpy(request->message.bytes + splices[i].offset, splices[i].bytes, splices[i].size);
    }
    clear_attempt(request);
    request->reply.retries = 0;
    td_request_move(requests, request, STAGE_UNSENT);
}
