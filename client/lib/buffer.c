#include "client/lib/buffer.h"

#include <stdint.h>
#include <stdlib.h>

enum { LEAST_CAPACITY = 256 };

bool td_buffer_reserve(td_buffer *buffer, size_t more) {
    if (more <= buffer->capacity - buffer->size)
        return true;
    if (more > SIZE_MAX / 2 - buffer->size)
        return false;
    size_t capacity = buffer->capacity < LEAST_CAPACITY ? LEAST_CAPACITY : buffer->capacity;
    while (capacity < buffer->size + more)
        capacity *= 2;
    char *bytes = realloc(buffer->bytes, capacity);
    if (!bytes)
        return false;
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return true;
}

bool td_buffer_renew(td_buffer *buffer, size_t size) {
    buffer->size = 0;
    if (buffer->bytes && size <= buffer->capacity)
        return true;
    td_buffer_discard(buffer);
    buffer->bytes = malloc(size ? size : 1);
    buffer->capacity = buffer->bytes ? size : 0;
    return buffer->bytes != NULL;
}

void td_buffer_discard(td_buffer *buffer) {
    free(buffer->bytes);
    *buffer = (td_buffer){0};
}
