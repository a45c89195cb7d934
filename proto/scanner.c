#include "proto/scanner.h"

#include <inttypes.h>

typedef enum { INVALID, BYTES, ARRAY, MAP } content;

/* A value's length is the sum of its first byte's bits under `mask`, a big-endian field of
 * `length_bytes` after that byte, and `extra`. */
typedef struct {
    uint8_t content, mask, length_bytes, extra;
} format;

/* clang-format off */
static const format formats[256] = {
    [0x00 ... 0x7f] = {BYTES, 0, 0, 0},    [0xe0 ... 0xff] = {BYTES, 0, 0, 0},    /* fixint */
    [0x80 ... 0x8f] = {MAP, 0x0f, 0, 0},   [0xde] = {MAP, 0, 2, 0},   {MAP, 0, 4, 0},
    [0x90 ... 0x9f] = {ARRAY, 0x0f, 0, 0}, [0xdc] = {ARRAY, 0, 2, 0}, {ARRAY, 0, 4, 0},
    [0xa0 ... 0xbf] = {BYTES, 0x1f, 0, 0},                                        /* fixstr */
    [0xc0] = {BYTES, 0, 0, 0}, [0xc2 ... 0xc3] = {BYTES, 0, 0, 0},                /* nil, bool */
    [0xc4] = {BYTES, 0, 1, 0}, {BYTES, 0, 2, 0}, {BYTES, 0, 4, 0},                /* bin */
    [0xc7] = {BYTES, 0, 1, 1}, {BYTES, 0, 2, 1}, {BYTES, 0, 4, 1},                /* ext */
    [0xca] = {BYTES, 0, 0, 4}, {BYTES, 0, 0, 8},                                  /* float */
    [0xcc] = {BYTES, 0, 0, 1}, {BYTES, 0, 0, 2}, {BYTES, 0, 0, 4}, {BYTES, 0, 0, 8}, /* uint */
    [0xd0] = {BYTES, 0, 0, 1}, {BYTES, 0, 0, 2}, {BYTES, 0, 0, 4}, {BYTES, 0, 0, 8}, /* int */
    [0xd4] = {BYTES, 0, 0, 2}, {BYTES, 0, 0, 3}, {BYTES, 0, 0, 5}, {BYTES, 0, 0, 9}, /* fixext */
    [0xd8] = {BYTES, 0, 0, 17},
    [0xd9] = {BYTES, 0, 1, 0}, {BYTES, 0, 2, 0}, {BYTES, 0, 4, 0},                /* str */
};
/* clang-format on */

void td_scanner_init(td_scanner *scanner, uint64_t max_bytes, uint64_t max_values) {
    *scanner = (td_scanner){.max_bytes = max_bytes, .max_values = max_values, .finished = true};
}

static bool open_container(td_scanner *scanner, uint64_t count, td_error *error) {
    if (scanner->depth == TD_MAX_NESTING)
        return td_fail(error, TD_TOO_LARGE, "a message is nested more than %d deep",
                       TD_MAX_NESTING);
    scanner->values += count;
    if (scanner->values > scanner->max_values)
        return td_fail(error, TD_TOO_LARGE, "a message has more than %" PRIu64 " values",
                       scanner->max_values);
    scanner->left[scanner->depth++] = count;
    return true;
}

static bool begin_value(td_scanner *scanner, uint8_t tag, td_error *error) {
    format kind = formats[tag];
    if (kind.content == INVALID)
        return td_fail(error, TD_PROTOCOL, "the byte 0x%02x is not MessagePack", tag);
    if (scanner->depth == 0 && kind.content != ARRAY)
        return td_fail(error, TD_PROTOCOL,
                       "expected a MessagePack-RPC message, which is an array, got the byte 0x%02x",
                       tag);
    if (scanner->depth > 0)
        scanner->left[scanner->depth - 1]--;
    scanner->tag = tag;
    scanner->length = 0;
    scanner->length_bytes = kind.length_bytes;
    return true;
}

static bool scan_head_byte(td_scanner *scanner, uint8_t byte, td_error *error) {
    if (scanner->length_bytes > 0) {
        scanner->length = scanner->length << 8 | byte;
        scanner->length_bytes--;
    } else if (!begin_value(scanner, byte, error)) {
        return false;
    }
    if (scanner->length_bytes > 0)
        return true;
    format kind = formats[scanner->tag];
    uint64_t length = (scanner->tag & kind.mask) + scanner->length + kind.extra;
    if (kind.content != BYTES)
        return open_container(scanner, kind.content == MAP ? 2 * length : length, error);
    scanner->payload = length;
    return true;
}

static bool within_bytes(const td_scanner *scanner, td_error *error) {
    uint64_t least = scanner->bytes + td_scanner_needs(scanner);
    return least <= scanner->max_bytes ||
           td_fail(error, TD_TOO_LARGE,
                   "a message of %" PRIu64 " bytes or more is over the limit of %" PRIu64, least,
                   scanner->max_bytes);
}

td_scan_status td_scan(td_scanner *scanner, const void *data, size_t length, size_t *used,
                       td_error *error) {
    const uint8_t *bytes = data;
    if (scanner->finished) {
        scanner->bytes = 0;
        scanner->values = 1;
    }
    size_t at = 0;
    bool finished = false;
    while (at < length && !finished) {
        if (scanner->payload == 0 && !scan_head_byte(scanner, bytes[at++], error))
            return TD_SCAN_FAILED;
        size_t skipped = scanner->payload < length - at ? (size_t)scanner->payload : length - at;
        at += skipped;
        scanner->payload -= skipped;
        if (scanner->payload > 0 || scanner->length_bytes > 0)
            continue;
        while (scanner->depth > 0 && scanner->left[scanner->depth - 1] == 0)
            scanner->depth--;
        finished = scanner->depth == 0;
    }
    *used = at;
    scanner->bytes += at;
    scanner->finished = finished;
    if (!within_bytes(scanner, error))
        return TD_SCAN_FAILED;
    return finished ? TD_SCAN_DONE : TD_SCAN_MORE;
}

uint64_t td_scanner_needs(const td_scanner *scanner) {
    uint64_t needs = scanner->payload + scanner->length_bytes;
    for (size_t i = 0; i < scanner->depth; i++)
        needs += scanner->left[i];
    return needs;
}
