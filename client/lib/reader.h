/* Cuts the bytes from the daemon into messages. It knows no socket: the caller asks where the next
 * bytes go, puts them there, and says how many. For big elements, that is their final place. */
#pragma once

#include "client/lib/response.h"
#include "proto/scanner.h"

#include <sys/uio.h>

typedef struct {
    td_buffer input; /* starts with a message */
    size_t scanned;
    td_scanner scanner;
    msgpack_zone zone;
    bool buffers_whole; /* the current message's last value is not elements */

    /* While `missing` is above 0, bytes bypass `input`. */
    td_payload payload;
    size_t missing;
} td_reader;

bool td_reader_init(td_reader *reader, td_error *error);
void td_reader_destroy(td_reader *reader);

/* Prepares for a new connection. */
void td_reader_reset(td_reader *reader);

/* After either of these fails, the connection is of no more use. The space is never empty. */
bool td_reader_space(td_reader *reader, struct iovec *space, td_error *error);
bool td_reader_advance(td_reader *reader, td_requests *requests, size_t size, td_error *error);

bool td_reader_in_message(const td_reader *reader);
