/* A client's requests, each from td_send to td_release. A released one is kept for the next, with
 * its buffers, so a steady load allocates nothing. */
#pragma once

#include "client/lib/buffer.h"
#include "client/lib/tensord.h"
#include "proto/error.h"

#include <sys/queue.h>

/* Each state has a queue, and each request is in one. */
typedef enum {
    REQUEST_FREE,
    REQUEST_UNSENT,   /* only the first may be partly written */
    REQUEST_SENT,     /* oldest first */
    REQUEST_ANSWERED, /* until the connection has decided what follows */
    REQUEST_BACKOFF,  /* before a retry; soonest first */
    REQUEST_UNBOUND,  /* until the connection has attached the regions that it uses */
    REQUEST_DONE,
    REQUEST_TAKEN, /* the program has the reply */
    REQUEST_STATES
} td_request_state;

/* The caller sees only its own requests. The library sends the others for itself. */
typedef enum { ROLE_CALLER, ROLE_HANDSHAKE, ROLE_ATTACH, ROLE_DETACH, ROLE_CANCEL } td_role;

typedef enum {
    RESULT_VALUE,    /* no tensor */
    RESULT_HEAD,     /* a dtype and a shape */
    RESULT_IN_PLACE, /* the same, for elements that the daemon wrote to `into` */
    RESULT_ELEMENTS, /* inline or in chunks */
} td_result_kind;

/* A tensor's elements in the caller's memory, and the offset in the message where they belong. */
typedef struct {
    size_t offset;
    const void *bytes;
    size_t size;
    bool copied; /* they are in the message; else they are written from where they are */
} td_splice;

/* A region's number in a message: 8 big-endian bytes, which a new connection rewrites. */
typedef struct {
    size_t offset;
    const void *address; /* any within the region */
} td_relocation;

/* What a request asks for. It is the same in every attempt. */
typedef struct {
    td_role role;
    td_result_kind result_kind;
    bool repeatable;

    unsigned generation; /* of the connection that its region numbers are from */
    int descriptor;      /* travels with the first byte, unless it is -1; not owned */
    size_t size;         /* on the wire */
    bool has_into;
    char *into;
    size_t into_size;
    td_chunk_callback *on_chunk;
    void *chunk_context;
} td_request_spec;

typedef struct {
    size_t written;
    size_t received; /* bytes of the result's elements */
    bool begun;      /* the result's dtype and shape have come */
    bool is_last;    /* whatever comes of it, no retry follows */
    int64_t due_ms;  /* of the timeout once it is being written; of the retry during a backoff */
} td_attempt;

typedef struct td_request {
    td_reply reply; /* first, so that one converts to the other */
    td_request_spec spec;
    td_attempt attempt;

    td_buffer message;
    td_buffer splices;     /* of td_splice, by offset */
    td_buffer relocations; /* of td_relocation */
    td_buffer result;      /* elements, one chunk of them, or what `reply.value` points to */
    td_buffer results;     /* of td_result, and then their names, if there are several */
    td_result lone_result;
    td_buffer profile; /* what `reply.profile` points to */

    td_request_state state;
    TAILQ_ENTRY(td_request) in_queue;
    struct td_request *next_in_bucket;
} td_request;

typedef struct {
    TAILQ_HEAD(td_queue, td_request) queues[REQUEST_STATES];
    size_t free_bytes;
    uint32_t last_id;

    /* A hash table by id, of all requests but the free ones. */
    td_request **buckets;
    size_t bucket_count, count;
} td_requests;

void td_requests_init(td_requests *requests);
void td_requests_destroy(td_requests *requests);

/* An empty request with a new id, last in the unsent queue. */
td_request *td_request_open(td_requests *requests, td_error *error);
void td_request_close(td_requests *requests, td_request *request);

/* Prepares a taken request to be sent again, with its tensors' present elements. */
void td_request_renew(td_request *request);

static inline bool td_request_uses_regions(const td_request *request) {
    return request->relocations.size > 0;
}

td_request *td_request_find(const td_requests *requests, uint32_t id);

static inline td_request *td_request_first(const td_requests *requests, td_request_state state) {
    return TAILQ_FIRST(&requests->queues[state]);
}

/* Puts it last in a state's queue. */
void td_request_move(td_requests *requests, td_request *request, td_request_state state);

/* Makes an unsent request the next to start. */
void td_request_move_to_front(td_requests *requests, td_request *request);

/* Forgets the last attempt, and waits in REQUEST_BACKOFF until the next is due. */
void td_request_back_off(td_requests *requests, td_request *request, int64_t due_ms);

/* Always false, with no_memory. */
bool td_out_of_memory(td_error *error);
