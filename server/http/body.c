#include "server/http/body.h"

#include "server/base/units.h"
#include "server/wire/input.h"

#include <string.h>
#include <zlib.h>

/* The most that one slice reads, and the most that it writes. */
#define SLICE_BYTES (64 * KIB)

bool body_may_have(const struct body *body, size_t length, td_error *error) {
    bool fits_memory = input_cost(MIN(length, body->limit)) <= body->budget->limit;
    return (length <= body->limit && fits_memory) ||
           td_fail(error, TD_TOO_LARGE, "a body of %zu bytes or more is over the %slimit of %zu",
                   length, fits_memory ? "" : "memory ",
                   fits_memory ? body->limit : body->budget->limit);
}

/* The block doubles, so it never holds much more than the client has sent. */
static bool make_room(struct body *body, size_t more, td_error *error) {
    size_t needed = body->length + more;
    if (needed + JSON_PADDING_BYTES <= block_capacity(body->block))
        return true;
    size_t whole = body->declared >= needed ? body->declared : body->limit;
    bool is_believed = body->declared >= needed && input_believes(body->budget, whole);
    size_t wanted = is_believed ? whole : MAX(needed, MIN(whole, 2 * body->length));
    if (input_cost(wanted) > body->budget->limit / 2)
        wanted = MAX(needed, MIN(whole, body->length + body->length / 8));
    wanted += JSON_PADDING_BYTES;
    char *grown = body->block ? block_grow(body->block, body->length, wanted)
                              : budget_take(body->budget, wanted);
    body->block = grown ? grown : body->block;
    return grown || td_fail(error, TD_OVERLOADED, "no memory now for a body of %zu bytes", needed);
}

bool body_add(struct body *body, const char *bytes, size_t length, td_error *error) {
    if (!body_may_have(body, body->length + length, error) || !make_room(body, length, error))
        return false;
    memcpy(body->block + body->length, bytes, length);
    body->length += length;
    return true;
}

static void *take_from_arena(void *arena, unsigned count, unsigned size) {
    return arena_take(arena, count, size);
}

static void leave_to_arena(void *arena, void *piece) {
    (void)arena, (void)piece;
}

static bool start_expanding(struct body *body, struct arena *arena) {
    enum { GZIP_OR_ZLIB = 32 };
    z_stream *stream = body->stream = arena_take(arena, 1, sizeof *stream);
    if (!stream)
        return false;
    *stream = (z_stream){(Bytef *)body->block, .zalloc = take_from_arena, leave_to_arena, arena};
    body->compressed = body->block;
    body->compressed_length = body->length;
    body->block = NULL;
    body->length = body->declared = 0;
    return inflateInit2(stream, MAX_WBITS + GZIP_OR_ZLIB) == Z_OK;
}

static size_t unread_bytes(const struct body *body) {
    return body->compressed_length - (size_t)((char *)body->stream->next_in - body->compressed);
}

/* A gzip file may have several members, one after another. */
static int inflate_slice(struct body *body) {
    z_stream *stream = body->stream;
    stream->avail_in = (uInt)MIN(unread_bytes(body), SLICE_BYTES);
    stream->next_out = (Bytef *)body->block + body->length;
    stream->avail_out = SLICE_BYTES;
    int status = inflate(stream, Z_NO_FLUSH);
    body->length += SLICE_BYTES - stream->avail_out;
    return status == Z_STREAM_END && unread_bytes(body) > 0 ? inflateReset(stream) : status;
}

work_status body_expand_slice(struct body *body, struct arena *arena, td_error *error) {
    int status = Z_MEM_ERROR;
    if ((body->stream || start_expanding(body, arena)) && make_room(body, SLICE_BYTES, error))
        status = inflate_slice(body);
    if (!body_may_have(body, body->length, error))
        return WORK_FAILED;
    if (status == Z_OK)
        return WORK_GOES_ON;
    if (status == Z_MEM_ERROR)
        td_error_set(error, TD_OVERLOADED, "no memory now to expand the body");
    else if (status != Z_STREAM_END)
        td_error_set(error, TD_INVALID_ARGUMENT, "the body is not gzip or deflate: %s",
                     body->stream->msg ? body->stream->msg : "it is cut short");
    block_release(body->compressed);
    body->compressed = NULL;
    return status == Z_STREAM_END ? WORK_DONE : WORK_FAILED;
}

void body_clear(struct body *body) {
    block_release(body->block);
    block_release(body->compressed);
    body->block = body->compressed = NULL;
}
