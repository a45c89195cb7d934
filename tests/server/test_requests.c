/* Single requests: what is answered, what is refused, and what ends a connection. */
#include "tests/server/raw.h"

#include <stdlib.h>

static void the_daemon_describes_itself(void **state) {
    assert_string_equal(raw_call(*state, "ping []"), "pong");
    assert_contains(raw_call(*state, "info [nil {}]"), "protocol 1 threads 3");
    const char *ops = raw_call(*state, "ops [[]]");
    assert_contains(ops, "{name x type tensor required true default nil");
    assert_contains(ops, "required false default constant");
    assert_contains(ops, "required false default false");
}

static void each_option_gives_its_result(void **state) {
    assert_string_equal(raw_call(*state, "pad [" PAD_TINY " {stream false out nil}]"), PADDED_TINY);
    assert_string_equal(raw_call(*state, "pad [{x {dtype uint8 shape [0 2] data <>} pads 0}]"),
                        "{dtype uint8 shape [0 2] data <>}");
    assert_string_equal(
        raw_call(*state, "pad [{x {dtype uint8 shape [9 9]} pads -1} {dry_run true store y}]"),
        "{dtype uint8 shape [7 7]}");
    assert_string_equal(raw_call(*state, "list []"), "{}");
    raw_send(*state, "[2 unheard []] [0 5 pad [" PAD_TINY " {stream true}]]");
    raw_expect(*state, "[2 begin [5 {dtype uint8 shape [1 4]}]]");
    raw_expect(*state, "[2 chunk [5 0 <00010200>]]");
    raw_expect(*state, "[1 5 nil {dtype uint8 shape [1 4]}]");
}

static void a_result_does_not_inherit_the_head_of_the_one_before(void **state) {
    const char *cast = "cast [{x {dtype uint8 shape [%s] data <01>} dtype %s}]";
    assert_string_equal(raw_call(*state, cast, "1", "uint8"), "{dtype uint8 shape [1] data <01>}");
    assert_starts(raw_call(*state, cast, "1", "int64"), "{dtype int64 shape [1] data <0100");
    assert_starts(raw_call(*state, cast, "", "int64"), "{dtype int64 shape [] data <0100");
}

static const struct {
    const char *call, *code, *cause;
} refusals[] = {
    {"padd []", "[unknown_method", "padd"},
    {"ping 5", "[invalid_argument", "params"},
    {"ping [{loudly true}]", "[invalid_argument", "loudly"},
    {"ping [{} {stream true}]", "[invalid_argument", "stream"},
    {"ping [{5 5}]", "[invalid_argument", "key"},
    {"run [{step []}]", "[invalid_argument", "step"},
    {"pad [{x " TINY " pads nil}]", "[invalid_argument", "pads is missing"},
    {"pad [{x {dtype uint8 shape [0 0] data '' region 1} pads 1}]", "[invalid_argument",
     "not both"},
    {"pad [5]", "[invalid_argument", "a map"},
    {"pad [{5 5}]", "[invalid_argument", "key"},
    {"pad [{x " TINY " x " TINY "}]", "[invalid_argument", "twice"},
    {"pad [{x [1] pads 1}]", "[invalid_argument", "x: expected a tensor"},
    {"pad [{x " TINY " pads [a]}]", "[invalid_argument", "pads"},
    {"pad [{x " TINY " pads {}}]", "[invalid_argument", "pads"},
    {"pad [{x " TINY " pads true}]", "[invalid_argument", "pads"},
    {"pad [{x " TINY " pads 0.5}]", "[invalid_argument", "pads"},
    {"pad [{x " TINY " pads 100000}]", "[too_large", "stream"},
    {"pad [{x {dtype uint8 shape [1 2]} pads 1}]", "[invalid_argument", "data"},
    {"pad [{x {dtype uint8 shape [1 2] data 5} pads 1}]", "[invalid_argument", "data"},
    {"pad [{x {dtype uint8 shape [1 2] data #3} pads 1}]", "[invalid_argument", "2 bytes"},
    {"pad [{x {dtype uint8 shape [] data #1 region 1}}]", "[invalid_argument", "not both"},
    {"pad [{x nothing pads 1}]", "[not_found", "nothing"},
    {"pad [" PAD_TINY " {stream 1}]", "[invalid_argument", "stream"},
    {"pad [" PAD_TINY " {stream true stream true}]", "[invalid_argument", "twice"},
    {"pad [" PAD_TINY " {stream true store y}]", "[invalid_argument", "exclude"},
    {"pad [" PAD_TINY " {timeout_ms 0}]", "[invalid_argument", "timeout_ms"},
    {"pad [" PAD_TINY " {out {region 1}}]", "[invalid_argument", "out: offset"},
    {"get [{name ''}]", "[invalid_argument", "255"},
    {"get [{name #256}]", "[invalid_argument", "255"},
    {"drop [{name <ff>}]", "[invalid_argument", "UTF-8"},
    {"put [{tensor " TINY "}]", "[invalid_argument", "name"},
    {"cancel [{id -1}]", "[invalid_argument", "id"},
    {"auth [{token 5}]", "[invalid_argument", "token"},
    {"run [{steps 5}]", "[invalid_argument", "steps"},
    {"run [{steps []}]", "[invalid_argument", "steps"},
    {"run [{steps [{args {}}]}]", "[invalid_argument", "step 0: op"},
    {"run [{steps [{op ping}]}]", "[unknown_method", "step 0"},
    {"run [{steps [{op pad args " PAD_TINY " as a} {op pad args " PAD_TINY " as a}]}]",
     "[invalid_argument", "step 1: as"},
    {"run [{steps [{op pad args " PAD_TINY " store a} {op pad args " PAD_TINY " store a}]}]",
     "[invalid_argument", "step 1: store"},
};

static void a_refusal_names_its_cause_and_leaves_the_connection_usable(void **state) {
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        const char *answer = raw_call(*state, "%s", refusals[i].call);
        assert_starts(answer, refusals[i].code);
        assert_contains(answer, refusals[i].cause);
    }
}

static void what_is_not_the_protocol_ends_that_connection_alone(void **state) {
    const char *wrong[] = {"{}", "[0 1 ping]", "[1 1 nil nil]"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        raw *broken = raw_open(&common_daemon);
        raw_send(broken, "[0 1 ping []] %s [0 2 ping []]", wrong[i]);
        raw_expect(broken, "[1 1 nil pong]");
        raw_expect(broken, "[2 fatal [protocol");
        raw_expect(broken, "closed");
        raw_close(broken);
    }
    assert_string_equal(raw_call(*state, "ping []"), "pong");
}

static void a_request_may_come_a_byte_at_a_time(void **state) {
    raw *other = raw_open(&common_daemon);
    msgpack_sbuffer bytes = {0};
    notation_pack(&bytes, "[0 1 pad [" PAD_TINY "]]");
    for (size_t i = 0; i < bytes.size; i++) {
        raw_write(*state, bytes.data + i, 1);
        assert_string_equal(raw_call(other, "ping []"), "pong");
    }
    raw_expect(*state, "[1 1 nil " PADDED_TINY "]");
    free(bytes.data);
    raw_close(other);
}

/* Plans are reused for requests that differ only in their ids and elements, and for no others. */
static void similar_requests_each_get_their_own_result(void **state) {
    for (unsigned i = 0; i < 600; i++) {
        unsigned id = i * i * i, first = i % 256, fill = i / 7 % 3;
        raw_send(*state,
                 "[0 %u pad [{x {dtype uint8 shape [1 2] data <%02x07>} pads [0 1] value %u}]]", id,
                 first, fill);
        raw_expect(*state, "[1 %u nil {dtype uint8 shape [1 4] data <%02x%02x07%02x>}]", id, fill,
                   first, fill);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CLIENT_TEST(the_daemon_describes_itself),
        CLIENT_TEST(each_option_gives_its_result),
        CLIENT_TEST(a_result_does_not_inherit_the_head_of_the_one_before),
        CLIENT_TEST(a_refusal_names_its_cause_and_leaves_the_connection_usable),
        CLIENT_TEST(what_is_not_the_protocol_ends_that_connection_alone),
        CLIENT_TEST(a_request_may_come_a_byte_at_a_time),
        CLIENT_TEST(similar_requests_each_get_their_own_result),
    };
    return cmocka_run_group_tests(tests, start_common_daemon, stop_common_daemon);
}
