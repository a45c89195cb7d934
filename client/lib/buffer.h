/* Bytes that grow. A zeroed buffer is empty, and its owner frees `bytes`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    char *bytes;
    size_t size, capacity;
} td_buffer;

/* Makes room for `more` bytes after the first `size`. On failure, nothing has changed. */
bool td_buffer_reserve(td_buffer *buffer, size_t more);

/* Inline, since a request is written a few bytes at a time, and most often one. */
static inline bool td_buffer_append(td_buffer *buffer, const void *bytes, size_t size) {
    if (size > buffer->capacity - buffer->size && !td_buffer_reserve(buffer, size))
        return false;
    size_t offset = buffer->size;
    buffer->size += size;
    if (size == 1)
        buffer->bytes[offset] = *(const char *)bytes;
    else if (size > 0)
        memcpy(buffer->bytes + offset, bytes, size);
    return true;
}

/* Empties it and makes room for `size` bytes. It copies nothing, and adds no slack. */
bool td_buffer_renew(td_buffer *buffer, size_t size);

/* Frees it and leaves it empty. */
void td_buffer_discard(td_buffer *buffer);
