/* A client's requests, each from td_send to td_release. A spent one is kept for the next, with its
 * buffers, so a steady load allocates nothing. */
#pragma once

#include "client/buffer.h"
#include "client/tensord.h"
#include "proto/error.h"

#include <sys/queue.h>

/* Each stage has a queue, and each request is in one. */
typedef enum {
    STAGE_SPARE,
    STAGE_UNSENT,   /* only the first may be partly written */
    STAGE_SENT,     /* oldest first */
    STAGE_ANSWERED, /* until the connection has decided what follows */
    STAGE_RESTING,  /* before a retry; soonest first */
    STAGE_DONE,
    STAGE_TAKEN, /* the program has the reply */
    STAGES
} td_stage;

/* The program sees only its own requests. The others are the library's. */
typedef enum { ROLE_PROGRAM, ROLE_GREETING, ROLE_ATTACH, ROLE_DETACH, ROLE_CANCEL } td_role;

typedef enum {
    RESULT_VALUE,    /* no tensor */
    RESULT_HEAD,     /* a dtype and a shape */
    RESULT_IN_PLACE, /* the same, for elements that the daemon wrote to `into` */
    RESULT_ELEMENTS, /* inline or in chunks */
} td_result_form;

/* The program's elements that belong at an offset in a message. */
typedef struct {
    size_t offset;
    const void *bytes;
    size_t size;
    bool copied; /* they are in the message; else they are written from where they are */
} td_splice;

/* What a request asks for: the same in each attempt. */
typedef struct {
    td_role role;
    td_result_form form;
    bool repeatable;
    bool uses_regions;
    unsigned generation; /* of the connection that their numbers are from */
    int descriptor;      /* travels with the first byte, unless it is -1; not owned */
    size_t size;         /* on the wire */
    bool has_into;
    char *into;
    size_t into_size;
    td_chunk_callback *on_chunk;
    void *chunk_context;
} td_order;

typedef struct {
    size_t written;
    size_t received; /* bytes of the result's elements */
    bool begun;      /* the result's dtype and shape have come */
    bool is_last;    /* whatever comes of it, no retry follows */
    int64_t due_ms;  /* of the timeout once it is being written; of the retry while it rests */
} td_attempt;

typedef struct td_request {
    td_reply reply; /* first, so that one converts to the other */
    td_order order;
    td_attempt attempt;

    td_buffer message;
    td_buffer splices; /* of td_splice, by offset */
    td_buffer result;  /* elements, one chunk of them, or what `reply.value` points to */

    td_stage stage;
    TAILQ_ENTRY(td_request) in_queue;
    struct td_request *next_in_bucket;
} td_request;

typedef struct {
    TAILQ_HEAD(td_queue, td_request) queues[STAGES];
    size_t spare_bytes;
    uint32_t last_id;

    /* All but the spare ones, by id. */
    td_request **buckets;
    size_t bucket_count, count;
} td_requests;

void td_requests_init(td_requests *requests);
void td_requests_destroy(td_requests *requests);

/* An empty request with a new id, last in the unsent queue. */
td_request *td_request_open(td_requests *requests, td_error *error);
void td_request_close(td_requests *requests, td_request *request);

/* Makes a taken request unsent again, with its tensors' present elements. */
void td_request_renew(td_requests *requests, td_request *request);

td_request *td_request_find(const td_requests *requests, uint32_t id);

static inline td_request *td_request_first(const td_requests *requests, td_stage stage) {
    return TAILQ_FIRST(&requests->queues[stage]);
}

/* Puts it last in a stage's queue. */
void td_request_move(td_requests *requests, td_request *request, td_stage stage);

/* Makes an unsent request the next to start. */
void td_request_hurry(td_requests *requests, td_request *request);

/* Forgets the last attempt, and lets it rest until the next is due. */
void td_request_rest(td_requests *requests, td_request *request, int64_t due_ms);

/* Always false, with no_memory. */
bool td_out_of_memory(td_error *error);
