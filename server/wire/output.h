/* What a connection has yet to send.
 *
 * Messages are packed into small pages. A tensor's bytes are not copied: the block that they were
 * computed in is retained until they are sent. For the loop thread only. */
#pragma once

#include "proto/message.h"
#include "server/memory/budget.h"

#include <sys/uio.h>

/* Room for `fatal` that needs no memory from anywhere. */
typedef struct {
    size_t length;
    char bytes[sizeof(td_error) + 64];
} short_message;

struct output {
    struct budget *budget;
    msgpack_packer packer;
    list pages;
    size_t unsent;
    size_t sent;          /* of the first page */
    size_t message_start; /* what `unsent` was when the last message began */
    bool sealed;          /* it ignores further messages */
    bool starved;         /* sealed for lack of memory, after the last whole message */
};

void output_init(struct output *output, struct budget *budget);

/* Forgets what is unsent, and seals it. */
void output_clear(struct output *output);

/* Each starts a message, and returns the packer for its last element: the result, or the params. */
msgpack_packer *output_response(struct output *output, uint32_t id);
msgpack_packer *output_notification(struct output *output, const char *name);

/* Writes a bin of bytes that lie in `block`. */
void output_bytes(struct output *output, void *block, const void *data, size_t length);

/* Writes an inline tensor whose elements lie in `block`.  */
void output_tensor(struct output *output, void *block, const td_tensor *tensor, const void *data);

/* Moves what has been packed into `draft`, an output that is never sent, to the end of `output`. */
void output_append(struct output *output, struct output *draft);

/* What a draft holds of the budget. */
size_t output_cost(const struct output *draft);

/* Each writes a key of a map, and its value. A NULL text is nil. */
void write_text_entry(msgpack_packer *packer, const char *key, const char *text);
void write_count_entry(msgpack_packer *packer, const char *key, uint64_t count);

/* A whole message. */
void output_refusal(struct output *output, uint32_t id, const td_error *error);

/* The whole `fatal` notification. */
short_message pack_fatal(const td_error *error);

/* Adds `fatal` as the last message. */
void output_fatal(struct output *output, const td_error *error);

/* Lists the first unsent pieces, and returns how many. */
size_t output_gather(const struct output *output, struct iovec *pieces, size_t capacity);

void output_consume(struct output *output, size_t bytes);
