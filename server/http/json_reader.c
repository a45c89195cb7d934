#include "server/http/json_reader.h"

#include "server/base/units.h"

#include <setjmp.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#define SLICE_BYTES (16 * KIB)

/* yajl scans an unfinished token again with each slice. This bound keeps the time linear. */
#define LONGEST_TOKEN_BYTES (256 * KIB)

/* Each piece starts with its size. yajl doubles its buffers, so those that it leaves are few. */
static void *reallocate(void *context, void *old, size_t bytes) {
    struct json_reader *reader = context;
    size_t *piece = bytes <= LONGEST_TOKEN_BYTES
                        ? arena_take_uninitialized(reader->arena, sizeof *piece + bytes)
                        : NULL;
    if (bytes > LONGEST_TOKEN_BYTES)
        td_error_set(reader->error, TD_TOO_LARGE,
                     "the JSON has a string or a number over %zu bytes", LONGEST_TOKEN_BYTES);
    else if (!piece)
        td_error_set(reader->error, TD_OVERLOADED, "no memory now to read the JSON");
    if (!piece)
        longjmp(*(jmp_buf *)reader->on_no_memory, true);
    *piece = bytes;
    return old ? memcpy(piece + 1, old, MIN(bytes, ((size_t *)old)[-1])) : piece + 1;
}

static void *allocate(void *context, size_t bytes) {
    return reallocate(context, NULL, bytes);
}

static void leave_to_arena(void *context, void *piece) {
    (void)context, (void)piece;
}

static int visit(void *context, json_token token, const void *bytes, size_t length) {
    struct json_reader *reader = context;
    return reader->visit(reader, token, (td_text){bytes, length});
}

static int on_null(void *reader) {
    return visit(reader, JSON_NULL, "", 0);
}

static int on_bool(void *reader, int value) {
    return visit(reader, JSON_BOOL, value ? "1" : "0", 1);
}

static int on_number(void *reader, const char *bytes, size_t length) {
    return visit(reader, JSON_NUMBER, bytes, length);
}

static int on_string(void *reader, const unsigned char *bytes, size_t length) {
    return visit(reader, JSON_STRING, bytes, length);
}

static int on_key(void *reader, const unsigned char *bytes, size_t length) {
    return visit(reader, JSON_KEY, bytes, length);
}

static int on_array(void *reader) {
    return visit(reader, JSON_ARRAY, "", 0);
}

static int on_object(void *reader) {
    return visit(reader, JSON_OBJECT, "", 0);
}

static int on_end(void *reader) {
    return visit(reader, JSON_END, "", 0);
}

static void explain(struct json_reader *reader, size_t offset) {
    const char *cause = (const char *)yajl_get_error(reader->parser, false, NULL, 0);
    td_text rest = {reader->text.bytes + offset, MIN(reader->text.length - offset, 24)};
    if (memchr(reader->text.bytes, 0, MIN(reader->text.length, 4)))
        cause = "it seems to be UTF-16; save it as UTF-8";
    td_error_set(reader->error, TD_INVALID_ARGUMENT,
                 "the JSON is not valid at byte %zu, before %s: %.*s", offset,
                 td_quote(rest).string, (int)strcspn(cause, "\n"), cause);
}

static work_status read_slice(struct json_reader *reader) {
    static const yajl_callbacks callbacks = {on_null,   on_bool,   NULL,      NULL,
                                             on_number, on_string, on_object, on_key,
                                             on_end,    on_array,  on_end};
    if (!reader->parser)
        reader->parser = yajl_alloc(
            &callbacks, &(yajl_alloc_funcs){allocate, reallocate, leave_to_arena, reader}, reader);
    size_t length = MIN(SLICE_BYTES, reader->text.length - reader->offset);
    yajl_status status = yajl_parse(
        reader->parser, (const unsigned char *)reader->text.bytes + reader->offset, length);
    size_t offset = reader->offset + MIN(length, yajl_get_bytes_consumed(reader->parser));
    reader->offset += length;
    if (status == yajl_status_ok && reader->offset < reader->text.length)
        return WORK_GOES_ON;
    if (status == yajl_status_ok)
        status = yajl_complete_parse(reader->parser);
    if (status == yajl_status_error)
        explain(reader, offset);
    return status == yajl_status_ok ? WORK_DONE : WORK_FAILED;
}

work_status json_read_slice(struct json_reader *reader, td_error *error) {
    jmp_buf on_no_memory;
    reader->error = error;
    reader->on_no_memory = &on_no_memory;
    volatile work_status status = WORK_FAILED;
    if (setjmp(on_no_memory) == 0)
        status = read_slice(reader);
    reader->on_no_memory = NULL;
    return status;
}

size_t json_position(const struct json_reader *reader) {
    return reader->offset + yajl_get_bytes_consumed(reader->parser);
}

const char *json_token_name(unsigned tokens) {
    static const char *const names[] = {"null",     "true or false", "a number",
                                        "a string", "an array",      "an object"};
    return names[31 - __builtin_clz(tokens)];
}
