/* What a connection has received and not yet handled, cut into messages.
 *
 * All connections read into one landing area, and small messages are handled right there, so an
 * idle connection has no buffer. What is left at the end of a turn is parked in a block. A large
 * message is read straight into its block, which grows as its bytes arrive. One that does not fit
 * in the budget is scanned to its end and dropped.
 *
 * A turn is: perhaps input_room and input_add, any number of input_next, then input_park. For the
 * loop thread only. */
#pragma once

#include "proto/scanner.h"
#include "server/memory/budget.h"

#include <sys/uio.h>

enum {
    LANDING_BYTES = 128 << 10,
    SMALL_MESSAGE_BYTES = 4 << 10, /* one of this size is read even when memory is full */
    DROPPED_START_BYTES = 64,      /* enough for the id and the method */
};

/* Its bytes last until the next call on the input, unless `block` is retained. */
struct message {
    const char *bytes;
    size_t length;
    void *block;           /* that holds it and little else, or NULL */
    size_t dropped_length; /* not 0 if it was dropped: then `bytes` is only its start */
};

struct input {
    struct budget *budget;
    char *landing;
    td_scanner scanner;
    char *block;                /* where the bytes are, or NULL for the landing area */
    size_t start, scanned, end; /* of the current message, of the scan, and of the bytes */
    bool dropping;
    size_t dropped_start_length;
    char dropped_start[DROPPED_START_BYTES];
};

void input_init(struct input *input, struct budget *budget, char *landing, size_t max_message);
void input_clear(struct input *input);

/* Whether it has bytes that input_next has not looked at. No more may be added until it has
 * none. */
bool input_has_unscanned(const struct input *input);

/* Whether a message has begun and has not been handed out. */
bool input_has_part(const struct input *input);

/* Where the next bytes go, and how many may. */
struct iovec input_room(struct input *input);
void input_add(struct input *input, size_t bytes);

/* Fills in `next` on TD_SCAN_DONE. */
td_scan_status input_next(struct input *input, struct message *next, td_error *error);

/* Gives up the landing area. Fails only if the system has no memory for whole messages. */
bool input_park(struct input *input, td_error *error);

/* What a message of this length takes from the budget, at least. */
size_t input_cost(size_t length);

/* A length is cheap to declare. It gets its memory at once, which saves growing, only while there
 * is plenty. */
bool input_believes(const struct budget *budget, size_t bytes);

/* Whether the message that failed to scan is an HTTP request, which always has a Host header. */
bool input_is_http(const struct input *input);
