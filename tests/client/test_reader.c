/* The response reader, with no socket. */
#include "client/lib/encoder.h"
#include "client/lib/reader.h"
#include "tests/client/support.h"

typedef struct {
    td_requests requests;
    td_reader reader;
    size_t bytes_buffered; /* that went through the reader's own input */
} listener;

static void start(listener *self) {
    self->bytes_buffered = 0;
    td_requests_init(&self->requests);
    assert_ok(td_reader_init(&self->reader, &error));
}

static void stop(listener *self) {
    td_reader_destroy(&self->reader);
    td_requests_destroy(&self->requests);
}

static td_request *expect(listener *self, const char *method, const td_arg *args) {
    td_request *request = td_encode(&self->requests, &(td_regions){0}, method, args, &error);
    assert_ok(request);
    td_request_move(&self->requests, request, REQUEST_SENT);
    return request;
}

static bool feed(listener *self, const char *bytes, size_t size, size_t most_at_once) {
    while (size > 0) {
        struct iovec space;
        assert_ok(td_reader_space(&self->reader, &space, &error));
        size_t part = size < space.iov_len ? size : space.iov_len;
        part = part < most_at_once ? part : most_at_once;
        memcpy(space.iov_base, bytes, part);
        self->bytes_buffered += self->reader.missing ? 0 : part;
        if (!td_reader_advance(&self->reader, &self->requests, part, &error))
            return false;
        bytes += part;
        size -= part;
    }
    return true;
}

static bool say(listener *self, const char *notation, size_t most_at_once) {
    msgpack_sbuffer bytes = notation_bytes(notation);
    bool intact = feed(self, bytes.data, bytes.size, most_at_once);
    msgpack_sbuffer_destroy(&bytes);
    return intact;
}

static void assert_answered(const td_request *request, size_t size) {
    assert_int_equal(request->state, REQUEST_ANSWERED);
    assert_int_equal(request->reply.error.code, TD_OK);
    assert_int_equal(td_tensor_bytes(&request->reply.tensor), size);
    assert_pattern(request->reply.tensor.data, 0, size);
}

static const size_t read_sizes[] = {1, 2, 3, 7, 64, 4099, SIZE_MAX};

#define TWO_RESULTS                                                                             \
    "{dtype: {dtype: uint8, shape: [3], data: *3}, data: {dtype: int32, shape: [17500], data: " \
    "*70000}}"

TEST(named_results_follow_one_another_at_multiples_of_64_bytes) {
    td_tensor buffer = new_plane(1, 70064), small = {TD_UINT8, 1, {70063}, buffer.data};
    for (size_t i = 0; i < COUNT_OF(read_sizes); i++) {
        listener self;
        start(&self);
        td_request *own = expect(&self, "infer", NULL),
                   *into = expect(&self, "infer", TD_ARGS(td_into(&buffer))),
                   *tight = expect(&self, "infer", TD_ARGS(td_into(&small)));
        assert_ok(say(&self,
                      "[2, profile, [1, [{op: conv}]]] [1, 1, nil, " TWO_RESULTS
                      "] [1, 2, nil, " TWO_RESULTS "] [1, 3, nil, " TWO_RESULTS "]",
                      read_sizes[i]));
        assert_answered(own, 3);
        assert_int_equal(own->reply.result_count, 2);
        assert_pattern(td_result_of(&own->reply, "data")->data, 0, 70000);
        assert_null(td_result_of(&own->reply, "shape"));
        assert_string_equal(td_member(own->reply.profile.items, "op")->text, "conv");
        assert_ptr_equal(into->reply.results[1].tensor.data, (char *)buffer.data + 64);
        assert_pattern((char *)buffer.data + 64, 0, 70000);
        assert_contains(tight->reply.error.message, "take 70064 bytes");
        stop(&self);
    }
    free(buffer.data);
}

TEST(malformed_named_results_end_the_connection) {
    static const char *const answers[] = {
        "[1, 1, nil, {y: {dtype: uint8, shape: [3], data: *2}}]",
        "[1, 1, nil, {y: {dtype: uint8, shape: [3]}}]",
        "[1, 1, nil, {y: {dtype: uint8, shape: [0]}, z: 1}]",
        "[1, 1, nil, {7: {dtype: uint8, shape: [0]}}]",
        "[2, begin, [1, {dtype: uint8, shape: [0]}]] [1, 1, nil, {y: {dtype: uint8, shape: [0]}}]",
        "[2, profile, [1]]",
        "[2, profile, [2, []]]",
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        listener self;
        start(&self);
        expect(&self, "infer", NULL);
        assert_fails(say(&self, answers[i], SIZE_MAX), TD_PROTOCOL, "the daemon");
        stop(&self);
    }
}

TEST(interleaved_results_arrive_however_the_bytes_are_cut) {
    for (size_t i = 0; i < COUNT_OF(read_sizes); i++) {
        listener self;
        start(&self);
        td_request *streamed = expect(&self, "op", NULL), *big = expect(&self, "op", NULL),
                   *reordered = expect(&self, "op", NULL), *empty = expect(&self, "op", NULL);
        assert_ok(say(&self,
                      "[2, begin, [1, {dtype: uint8, shape: [70010]}]] [2, chunk, [1, 0, *7]]"
                      "[1, 2, nil, {dtype: float32, shape: [2, 9000], later: 1, data: *72000}]"
                      "[2, alive, []] [2, news, [*70000]] [2, chunk, [1, 7, *70000@7]]"
                      "[1, 3, nil, {data: *66000, shape: [66000], dtype: uint8, more: *66000@5}]"
                      "[2, chunk, [1, 70007, *3@70007]] [1, 1, nil, {dtype: uint8, shape: [70010]}]"
                      "[1, 4, nil, {dtype: int64, shape: [0, 3], data: *0}]",
                      read_sizes[i]));
        assert_answered(streamed, 70010);
        assert_answered(big, 72000);
        assert_answered(reordered, 66000);
        assert_answered(empty, 0);
        assert_false(td_reader_in_message(&self.reader));
        stop(&self);
    }
}

TEST(big_elements_bypass_the_input) {
    listener self;
    start(&self);
    td_tensor buffer = {TD_UINT8, 1, {1000000}, malloc(1000000)};
    td_request *request = expect(&self, "op", TD_ARGS(td_into(&buffer)));
    assert_ok(
        say(&self, "[1, 1, nil, {dtype: uint8, shape: [1000000], data: *1000000}]", SIZE_MAX));
    assert_answered(request, 1000000);
    assert_ptr_equal(request->reply.tensor.data, buffer.data);
    assert_in_range(self.bytes_buffered, 1, 32 << 10);
    free(buffer.data);
    stop(&self);
}

TEST(a_result_too_big_for_its_buffer_is_dropped_and_the_next_is_read) {
    for (size_t i = 0; i < COUNT_OF(read_sizes); i++) {
        listener self;
        start(&self);
        uint8_t space[4] = {0};
        const td_arg *into = TD_ARGS(td_into(&(td_tensor){TD_UINT8, 1, {4}, space}));
        td_request *whole = expect(&self, "op", into), *streamed = expect(&self, "op", into),
                   *next = expect(&self, "op", NULL);
        assert_ok(say(&self,
                      "[1, 1, nil, {dtype: uint8, shape: [70000], data: *70000}]"
                      "[2, begin, [2, {dtype: uint8, shape: [5]}]] [2, chunk, [2, 0, *5]]"
                      "[1, 2, [cancelled, asked], nil]"
                      "[1, 3, nil, {dtype: uint8, shape: [3], data: *3}]",
                      read_sizes[i]));
        assert_contains(whole->reply.error.message, "has 70000 bytes, and the buffer 4");
        assert_int_equal(streamed->reply.error.code, TD_INVALID_ARGUMENT);
        assert_int_equal(td_request_first(&self.requests, REQUEST_UNSENT)->spec.role, ROLE_CANCEL);
        assert_memory_equal(space, (uint8_t[4]){0}, sizeof space);
        assert_answered(next, 3);
        stop(&self);
    }
}

#define BEGUN "[2, begin, [1, {dtype: uint8, shape: [4]}]] "

/* The request 1 wants a tensor, and 2 a value. */
static const struct {
    const char *said, *complaint;
} protocol_error[] = {
    {"!c1", "nonsense"},
    {"HTTP/1.1", "nonsense"},
    {"[1, 1]", "nonsense"},
    {"[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]", "nested"},
    {"!dd !ff !ff !ff !ff", "values"},
    {"[7, *70000]", "nonsense"},
    {"[0, 1, ping, []]", "a request"},
    {"[1, 9, nil, pong]", "9, not in flight"},
    {"[1, 2, nil, pong] [1, 2, nil, pong]", "2, not in flight"},
    {"[1, 1, oops, nil]", "malformed error"},
    {"[1, 1, [1, 2], nil]", "malformed error"},
    {"[1, 1, nil, pong]", "no tensor"},
    {"[1, 1, nil, {dtype: complex64, shape: [1], data: *2}]", "no tensor"},
    {"[1, 1, nil, {dtype: uint8, shape: [-1], data: *2}]", "no tensor"},
    {"[1, 1, nil, {dtype: uint8, shape: [1,1,1,1,1,1,1,1,1], data: *1}]", "no tensor"},
    {"[1, 1, nil, {dtype: int64, shape: [4294967296, 4294967296], data: *0}]", "no tensor"},
    {"[1, 1, nil, {dtype: uint8, shape: [4]}]", "does not fit"},
    {"[1, 1, nil, {dtype: uint8, shape: [4], data: *3}]", "does not fit"},
    {"[1, 1, nil, {dtype: uint8, shape: [4], data: *70000}]", "does not fit"},
    {"[2, begin, nil]", "malformed `begin`"},
    {"[2, begin, [4294967297, {dtype: uint8, shape: [4]}]]", "not in flight"},
    {"[2, begin, [1, nil]]", "no tensor"},
    {"[2, begin, [2, {dtype: uint8, shape: [4]}]]", "out of order"},
    {BEGUN BEGUN, "out of order"},
    {"[2, chunk, [1, 0, *4]]", "out of order"},
    {"[2, chunk, [9, 0, *4]]", "not in flight"},
    {BEGUN "[2, chunk, [1, 0]]", "malformed chunk"},
    {BEGUN "[2, chunk, [1, 0, 4]]", "malformed chunk"},
    {BEGUN "[2, chunk, [1, 1, *3]]", "out of order"},
    {BEGUN "[2, chunk, [1, 0, *2]] [2, chunk, [1, 0, *2]]", "out of order"},
    {BEGUN "[2, chunk, [1, 0, *5]]", "too long"},
    {BEGUN "[2, chunk, [1, 0, *70000]]", "too long"},
    {BEGUN "[2, chunk, [1, 0, *3]] [1, 1, nil, {dtype: uint8, shape: [4]}]", "not its result"},
    {BEGUN "[2, chunk, [1, 0, *4]] [1, 1, nil, {dtype: int64, shape: [4]}]", "not its result"},
    {BEGUN "[2, chunk, [1, 0, *4]] [1, 1, nil, {dtype: uint8, shape: [9]}]", "not its result"},
    {"[2, fatal, []]", "malformed `fatal`"},
};

TEST(nonsense_is_a_protocol_error) {
    for (size_t i = 0; i < COUNT_OF(protocol_error); i++) {
        listener self;
        start(&self);
        expect(&self, "op", NULL);
        expect(&self, "ping", NULL);
        assert_fails(say(&self, protocol_error[i].said, i % 2 ? 3 : SIZE_MAX), TD_PROTOCOL,
                     protocol_error[i].complaint);
        stop(&self);
    }
}

TEST(errors_are_escaped_and_cannot_pose_as_success) {
    listener self;
    start(&self);
    td_request *known = expect(&self, "op", NULL), *ok = expect(&self, "op", NULL),
               *local = expect(&self, "op", NULL);
    assert_ok(say(&self,
                  "[1, 1, [not_found, a\n\033b], nil] [1, 2, [ok, fine], nil]"
                  "[1, 3, [disconnected, *3000], nil]",
                  SIZE_MAX));
    assert_int_equal(known->reply.error.code, TD_NOT_FOUND);
    assert_string_equal(known->reply.error.message, "a\\x0a\\x1bb");
    assert_int_equal(ok->reply.error.code, TD_PROTOCOL);
    assert_string_equal(ok->reply.error.message, "\"ok\": fine");
    assert_int_equal(local->reply.error.code, TD_PROTOCOL);
    stop(&self);
}

TEST(values_outlast_their_message) {
    listener self;
    start(&self);
    const td_value *value = &expect(&self, "info", NULL)->reply.value;
    assert_ok(
        say(&self,
            "[1, 1, nil, {name: text, list: [-2, 0.5, true, nil, []], 7: {deep: 3}, data: *0}]"
            "[2, alive, [*200]]",
            1));
    assert_string_equal(td_member(value, "name")->text, "text");
    assert_int_equal(td_member(value, "name")->count, 4);
    const td_value *list = td_member(value, "list"), *items = list->items;
    assert_true(list->type == TD_LIST && list->count == 5);
    assert_true(items[0].type == TD_INT && items[0].integer == -2 && items[0].real == -2);
    assert_true(items[1].type == TD_FLOAT && items[1].real == 0.5);
    assert_true(items[2].type == TD_BOOL && items[2].integer == 1);
    assert_true(items[3].type == TD_NIL && items[4].type == TD_LIST);
    assert_string_equal(value->items[2].key, "");
    assert_int_equal(td_member(&value->items[2], "deep")->integer, 3);
    assert_string_equal(td_member(td_member(list, "absent"), "too")->text, "");
    stop(&self);
}

TEST(ids_skip_zero_and_those_in_use) {
    listener self;
    start(&self);
    expect(&self, "ping", NULL);
    self.requests.last_id = UINT32_MAX - 1;
    assert_int_equal(expect(&self, "ping", NULL)->reply.id, UINT32_MAX);
    assert_int_equal(expect(&self, "ping", NULL)->reply.id, 2);
    stop(&self);
}

/* The sanitizers judge this one too. */
TEST(damaged_messages_never_write_outside_a_buffer) {
    msgpack_sbuffer bytes = notation_bytes(
        BEGUN "[2, chunk, [1, 0, *4]] [1, 1, nil, {dtype: uint8, shape: [4]}]"
              "[1, 2, nil, {a: [1, b]}] [1, 3, nil, {dtype: uint8, shape: [4], data: "
              "!c6}] !00 !00 !00 !04 !01 !02 !03 !04");
    for (int round = 0; round < 5000; round++) {
        listener self;
        start(&self);
        uint8_t space[12] = {0};
        const td_arg *into = TD_ARGS(td_into(&(td_tensor){TD_UINT8, 1, {4}, space + 4}));
        expect(&self, "op", into);
        expect(&self, "info", NULL);
        expect(&self, "op", into);
        char *victim = bytes.data + random_between(0, (int64_t)bytes.size - 1), sound = *victim;
        *victim = (char)random_bits();
        if (!feed(&self, bytes.data, bytes.size, (size_t)random_between(1, 40)))
            assert_int_equal(error.code, TD_PROTOCOL);
        *victim = sound;
        assert_memory_equal(space, (uint8_t[4]){0}, 4);
        assert_memory_equal(space + 8, (uint8_t[4]){0}, 4);
        stop(&self);
    }
    msgpack_sbuffer_destroy(&bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(named_results_follow_one_another_at_multiples_of_64_bytes),
        cmocka_unit_test(malformed_named_results_end_the_connection),
        cmocka_unit_test(interleaved_results_arrive_however_the_bytes_are_cut),
        cmocka_unit_test(big_elements_bypass_the_input),
        cmocka_unit_test(a_result_too_big_for_its_buffer_is_dropped_and_the_next_is_read),
        cmocka_unit_test(nonsense_is_a_protocol_error),
        cmocka_unit_test(errors_are_escaped_and_cannot_pose_as_success),
        cmocka_unit_test(values_outlast_their_message),
        cmocka_unit_test(ids_skip_zero_and_those_in_use),
        cmocka_unit_test(damaged_messages_never_write_outside_a_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
