#include "server/http/writer.h"

#include "proto/json.h"
#include "server/base/units.h"

#include <stdio.h>
#include <string.h>

char *writer_reserve(struct writer *writer, size_t bytes) {
    if (!writer->block && !writer->failed)
        writer->failed = !(writer->block = budget_overdraw(writer->budget, 4 * KIB));
    size_t capacity = block_capacity(writer->block);
    if (!writer->failed && bytes > capacity - writer->length) {
        char *grown =
            block_grow(writer->block, writer->length, MAX(writer->length + bytes, 2 * capacity));
        writer->failed = !grown;
        writer->block = grown ? grown : writer->block;
    }
    return writer->failed ? NULL : writer->block + writer->length;
}

static void write_bytes(struct writer *writer, const char *bytes, size_t length) {
    char *end = writer_reserve(writer, length);
    if (end) {
        memcpy(end, bytes, length);
        writer->length += length;
    }
}

void write_raw(struct writer *writer, const char *json) {
    write_bytes(writer, json, strlen(json));
}

void write_integer(struct writer *writer, int64_t number) {
    char digits[32];
    write_bytes(writer, digits, (size_t)(td_write_element(digits, TD_INT64, &number) - digits));
}

void write_string(struct writer *writer, td_text text) {
    write_raw(writer, "\"");
    size_t start = 0;
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.bytes[i];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        char escaped[sizeof "\\u0000"];
        snprintf(escaped, sizeof escaped, byte < ' ' ? "\\u%04x" : "\\%c", byte);
        write_bytes(writer, text.bytes + start, i - start);
        write_raw(writer, escaped);
        start = i + 1;
    }
    write_bytes(writer, text.bytes + start, text.length - start);
    write_raw(writer, "\"");
}

void writer_clear(struct writer *writer) {
    block_release(writer->block);
    *writer = (struct writer){writer->budget};
}
