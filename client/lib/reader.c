#include "client/lib/reader.h"

#include <string.h>

enum {
    READ_BYTES = 32 << 10,
    ZONE_BYTES = 2048,
    MAX_VALUES = 1 << 22, /* `list` may give more than a request can have */
    BIN32 = 0xc6,
};

static const uint64_t max_message_bytes = (uint64_t)UINT32_MAX + READ_BYTES;

bool td_reader_init(td_reader *reader, td_error *error) {
    *reader = (td_reader){0};
    td_reader_reset(reader);
    return msgpack_zone_init(&reader->zone, ZONE_BYTES) || td_out_of_memory(error);
}

void td_reader_destroy(td_reader *reader) {
    td_buffer_discard(&reader->input);
    msgpack_zone_destroy(&reader->zone);
}

void td_reader_reset(td_reader *reader) {
    reader->input.size = reader->scanned = reader->missing = 0;
    reader->buffers_whole = false;
    td_scanner_init(&reader->scanner, max_message_bytes, MAX_VALUES);
}

bool td_reader_in_message(const td_reader *reader) {
    return reader->input.size > 0 || reader->missing > 0;
}

bool td_reader_space(td_reader *reader, struct iovec *space, td_error *error) {
    const td_payload *payload = &reader->payload;
    if (reader->missing > 0 && payload->destination) {
        *space =
            (struct iovec){payload->destination + payload->size - reader->missing, reader->missing};
        return true;
    }
    td_buffer *input = &reader->input;
    if (!td_buffer_reserve(input,
                           input->size < READ_BYTES / 2 ? READ_BYTES - input->size : READ_BYTES))
        return td_out_of_memory(error);
    *space = (struct iovec){input->bytes + input->size, input->capacity - input->size};
    if (reader->missing > 0 && reader->missing < space->iov_len)
        space->iov_len = reader->missing;
    return true;
}

/* The message is valid until the next call. */
static bool decode(td_reader *reader, const char *bytes, size_t size, td_envelope *message,
                   td_error *error) {
    msgpack_object root;
    size_t used = 0;
    msgpack_zone_clear(&reader->zone);
    msgpack_unpack_return status = msgpack_unpack(bytes, size, &used, &reader->zone, &root);
    if (status == MSGPACK_UNPACK_NOMEM_ERROR)
        return td_out_of_memory(error);
    if (status != MSGPACK_UNPACK_SUCCESS)
        return td_fail(error, TD_PROTOCOL, "the daemon sent malformed MessagePack");
    return td_read_envelope(&root, message, error) || td_blame("the daemon sent nonsense", error);
}

static bool deliver(td_reader *reader, td_requests *requests, const td_envelope *message,
                    size_t missing, td_error *error) {
    td_payload *payload = &reader->payload;
    if (!td_accept(requests, message, missing, payload, error))
        return false;
    td_text elements;
    if (payload->destination && td_read_text(td_elements_in(message), &elements) && elements.length)
        memcpy(payload->destination, elements.bytes, elements.length);
    if (payload->request && missing == 0)
        td_payload_placed(requests, payload);
    return true;
}

static void set_length(char *field, uint32_t length) {
    length = htobe32(length);
    memcpy(field, &length, sizeof length);
}

/* The input holds a whole message but for the end of a long bin. Shortening the bin's length to
 * what has arrived lets the message be decoded, which tells where the remaining bytes belong. */
static bool bypass_input(td_reader *reader, td_requests *requests, td_error *error) {
    size_t missing = reader->scanner.payload, present = reader->scanner.length - missing;
    char *bin = reader->input.bytes + reader->input.size - present;
    set_length(bin - sizeof(uint32_t), (uint32_t)present);
    td_envelope message;
    if (!decode(reader, reader->input.bytes, reader->input.size, &message, error))
        return false;
    const msgpack_object *elements = td_elements_in(&message);
    if (!elements || elements->type != MSGPACK_OBJECT_BIN || elements->via.bin.ptr != bin) {
        set_length(bin - sizeof(uint32_t), (uint32_t)(present + missing));
        reader->buffers_whole = true;
        return true;
    }
    if (!deliver(reader, requests, &message, missing, error))
        return false;
    td_reader_reset(reader);
    reader->missing = missing;
    return true;
}

static bool can_bypass(const td_reader *reader) {
    const td_scanner *scanner = &reader->scanner;
    return scanner->tag == BIN32 && scanner->payload > 0 && !reader->buffers_whole &&
           td_scanner_needs(scanner) == scanner->payload;
}

static bool scan_input(td_reader *reader, td_requests *requests, td_error *error) {
    td_buffer *input = &reader->input;
    size_t start = 0;
    while (reader->scanned < input->size) {
        size_t used;
        td_scan_status status = td_scan(&reader->scanner, input->bytes + reader->scanned,
                                        input->size - reader->scanned, &used, error);
        if (status == TD_SCAN_FAILED) {
            td_error_prefix(error, "the daemon sent nonsense: ");
            error->code = TD_PROTOCOL;
            return false;
        }
        reader->scanned += used;
        if (status == TD_SCAN_MORE)
            break;
        td_envelope message;
        if (!decode(reader, input->bytes + start, reader->scanned - start, &message, error) ||
            !deliver(reader, requests, &message, 0, error))
            return false;
        start = reader->scanned;
        reader->buffers_whole = false;
    }
    reader->scanned = input->size -= start;
    if (start > 0)
        memmove(input->bytes, input->bytes + start, input->size);
    return true;
}

bool td_reader_advance(td_reader *reader, td_requests *requests, size_t size, td_error *error) {
    if (reader->missing == 0) {
        reader->input.size += size;
        return scan_input(reader, requests, error) &&
               (!can_bypass(reader) || bypass_input(reader, requests, error));
    }
    reader->missing -= size;
    if (reader->missing == 0 && reader->payload.request)
        td_payload_placed(requests, &reader->payload);
    return true;
}
