/* Finds where each message of a stream ends, and holds it to limits before msgpack-c, which
 * allocates whatever a count declares, sees it.
 *
 * A scanner looks at each byte once and keeps no pointer, so the bytes that it has been through may
 * move, or be dropped. It skips the contents of str and bin unread. */
#pragma once

#include "proto/error.h"

enum { TD_MAX_NESTING = 16, TD_MAX_VALUES = 262144 };

typedef struct {
    /* The limits on one message, which may be changed between two. */
    uint64_t max_bytes, max_values;

    /* Of the message so far. They hold after TD_SCAN_DONE, until the next call. */
    uint64_t bytes;  /* scanned */
    uint64_t values; /* declared, which is how many objects msgpack-c will make */

    uint64_t payload;              /* bytes left in the current value */
    uint64_t length;               /* the length field that is being read */
    uint8_t tag, length_bytes;     /* the byte before that field, and how much of it is to come */
    uint8_t depth;                 /* arrays and maps that are open */
    bool finished;                 /* the next byte starts a message */
    uint64_t left[TD_MAX_NESTING]; /* values that each of them still lacks */
} td_scanner;

typedef enum {
    TD_SCAN_MORE,   /* all the bytes belong to a message that is not complete */
    TD_SCAN_DONE,   /* a message ends after `used` of them */
    TD_SCAN_FAILED, /* with `protocol` or `too_large`; the stream cannot go on */
} td_scan_status;

void td_scanner_init(td_scanner *scanner, uint64_t max_bytes, uint64_t max_values);

/* Goes on over the next bytes of the stream, as far as the end of one message. */
td_scan_status td_scan(td_scanner *scanner, const void *data, size_t length, size_t *used,
                       td_error *error);

/* How many more bytes the message has at least, by the lengths that it has declared. */
uint64_t td_scanner_needs(const td_scanner *scanner);
