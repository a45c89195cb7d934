/* Feeds bytes to libtensord's reader, with a request in flight for each way that a result can come
 * back. Then it reads all that the replies point to. */
#include "client/lib/encoder.h"
#include "client/lib/reader.h"
#include "tests/fuzz/target.h"
#include "tests/testing.h"

#include <stdlib.h>
#include <sys/param.h>

enum { INTO_BYTES = 16 };

static void touch(const void *bytes, size_t size) {
    static char copy[128 << 10];
    REQUIRE(size <= sizeof copy); /* no input is that long */
    if (size > 0)
        memcpy(copy, bytes, size);
}

static bool on_chunk(void *context, const td_tensor *whole, size_t offset, const void *bytes,
                     size_t size) {
    size_t *received = context;
    REQUIRE(offset == *received && size <= td_tensor_bytes(whole) - offset);
    touch(bytes, size);
    *received += size;
    return *received < 100;
}

static void touch_value(const td_value *given) {
    if (given->type == TD_TEXT) {
        touch(given->text, given->count + 1);
        REQUIRE(given->text[given->count] == '\0');
    }
    for (size_t i = 0; given->type >= TD_LIST && i < given->count; i++) {
        touch(given->items[i].key, strlen(given->items[i].key));
        touch_value(&given->items[i]);
    }
}

static void touch_replies(const td_requests *requests) {
    for (const td_request *done = td_request_first(requests, REQUEST_ANSWERED); done;
         done = TAILQ_NEXT(done, in_queue)) {
        const td_reply *reply = &done->reply;
        REQUIRE(td_text_is_utf8(td_text_of(reply->error.message)));
        if (reply->error.code != TD_OK)
            continue;
        touch_value(&reply->value);
        touch_value(&reply->profile);
        for (const td_result *result = reply->results;
             reply->result_count && result < reply->results + reply->result_count; result++) {
            touch(result->name, strlen(result->name));
            if (result->tensor.data)
                touch(result->tensor.data, td_tensor_bytes(&result->tensor));
        }
    }
}

static void expect(td_requests *requests, const char *method, const td_arg *args) {
    td_error error;
    td_request *request = td_encode(requests, &(td_regions){0}, method, args, &error);
    REQUIRE(request);
    td_request_move(requests, request, REQUEST_SENT);
}

static void feed(td_reader *reader, td_requests *requests, const uint8_t *bytes, size_t size) {
    size_t most = size % 2 ? size : 1 + size / 23;
    td_error error = {0};
    struct iovec space;
    for (size_t at = 0, part; at < size && td_reader_space(reader, &space, &error); at += part) {
        part = MIN(MIN(most, size - at), space.iov_len);
        REQUIRE(part > 0);
        memcpy(space.iov_base, bytes + at, part);
        if (!td_reader_advance(reader, requests, part, &error)) {
            REQUIRE(error.code != TD_OK && td_text_is_utf8(td_text_of(error.message)));
            return;
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    td_requests requests;
    td_reader reader;
    td_error error;
    size_t received = 0;
    char into[INTO_BYTES];
    td_requests_init(&requests);
    REQUIRE(td_reader_init(&reader, &error));
    expect(&requests, "op", NULL);
    expect(&requests, "info", NULL);
    expect(&requests, "op", TD_ARGS(td_into(&(td_tensor){TD_UINT8, 1, {INTO_BYTES}, into})));
    expect(&requests, "op", TD_ARGS(td_on_chunk(on_chunk, &received)));
    expect(&requests, "op", TD_ARGS(td_dry_run()));
    feed(&reader, &requests, bytes, size);
    touch_replies(&requests);
    td_reader_destroy(&reader);
    td_requests_destroy(&requests);
    return 0;
}

#define HEAD "dtype: float32, shape: [2, 2]"
#define INLINE(id) "[1, " #id ", nil, {" HEAD ", data: *16}]"
#define STREAM(id)                                                   \
    "[2, begin, [" #id ", {" HEAD "}]] [2, chunk, [" #id ", 0, *6]]" \
    "[2, alive, []] [2, chunk, [" #id ", 6, *10]] [1, " #id ", nil, {" HEAD "}]"

void set_up_target(void) {
    static const char *const answers[] = {
        INLINE(1) INLINE(3) INLINE(4) "[1, 5, nil, {" HEAD "}]",
        "[2, profile, [1, [{op: conv}]]] [1, 1, nil, {a: {" HEAD ", data: *16}, b: {" HEAD
        ", data: *16}}]",
        "[1, 3, nil, {a: {" HEAD ", data: *16}}] [1, 5, nil, {a: {" HEAD "}, b: {" HEAD "}}]",
        STREAM(1),
        STREAM(3),
        STREAM(4),
        "[1, 2, nil, {name: text, list: [-2, 0.5, true, nil, []], 7: {deep: 3}, data: *0}]",
        "[1, 1, [not_found, why], nil] [1, 2, [new, *600], nil] [2, fatal, [protocol, why]]",
        "[1, 1, nil, {dtype: uint8, shape: [66000], data: *66000}]" INLINE(3),
        "[2, begin, [4, {dtype: uint8, shape: [66001]}]] [2, chunk, [4, 0, *66000]]",
        /* A short bin with a long length field, which the reader places as it arrives. */
        "[1, 3, nil, {dtype: uint8, shape: [4], data: !c6}] !00 !00 !00 !04 !01 !02 !03 !04",
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        add_seed_notation(answers[i]);
}

/* A daemon may announce more than the machine has, and malloc may say no. */
const char *__asan_default_options(void);
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=64";
}
