#include "proto/message.h"
#include "tests/notation.h"

static td_error error;

TEST(envelopes_are_read_leniently) {
    td_envelope read;
    assert_true(td_read_envelope(notation_parse("[0.0 4294967295 <6f6b> []]"), &read, &error));
    assert_true(read.kind == TD_REQUEST && read.id == UINT32_MAX && td_text_is(read.name, "ok"));
    assert_true(td_read_envelope(notation_parse("[1 7 nil 5]"), &read, &error));
    assert_true(read.kind == TD_RESPONSE && !read.error && read.result->via.u64 == 5);
    assert_true(td_read_envelope(notation_parse("[2 alive []]"), &read, &error));
    assert_true(read.kind == TD_NOTIFICATION && td_text_is(read.name, "alive"));
}

TEST(other_messages_are_refused) {
    const char *wrong[] = {"{}",
                           "[]",
                           "[0 1 ping]",
                           "[3 1 ping []]",
                           "[0 -1 ping []]",
                           "[0 1.5 ping []]",
                           "[0 4294967296 ping []]",
                           "[0 1 2 []]",
                           "[2 a [] []]"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        td_envelope read;
        assert_false(td_read_envelope(notation_parse(wrong[i]), &read, &error));
        assert_int_equal(error.code, TD_PROTOCOL);
    }
}

static td_code read_head(const char *text, td_tensor *tensor) {
    const msgpack_object *map = notation_parse(text);
    return td_read_tensor_head(td_map_find(map, "dtype"), td_map_find(map, "shape"), tensor, &error)
               ? TD_OK
               : error.code;
}

TEST(tensor_heads_are_checked) {
    const struct {
        const char *text;
        td_code code;
    } cases[] = {
        {"{dtype int64 shape []}", TD_OK},
        {"{dtype uint8 shape [0 1099511627776.0]}", TD_OK},
        {"{dtype uint8 shape [1099511627777]}", TD_TOO_LARGE},
        {"{dtype uint8 shape [1.0e30]}", TD_TOO_LARGE},
        {"{dtype uint8 shape [4294967296 0 4294967296]}", TD_TOO_LARGE},
        {"{dtype uint8 shape [-1]}", TD_INVALID_ARGUMENT},
        {"{dtype uint8 shape [1 1 1 1 1 1 1 1 1]}", TD_INVALID_ARGUMENT},
        {"{dtype uint8 shape nil}", TD_INVALID_ARGUMENT},
        {"{dtype complex64 shape []}", TD_INVALID_ARGUMENT},
        {"[]", TD_INVALID_ARGUMENT},
    };
    td_tensor tensor;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(read_head(cases[i].text, &tensor), cases[i].code);
}

TEST(a_shared_tensor_is_written_whole) {
    msgpack_sbuffer written = {0}, wanted = {0};
    td_write_shared_tensor(&(msgpack_packer){&written, msgpack_sbuffer_write},
                           &(td_tensor){TD_FLOAT64, 2, {3, 300}, NULL}, 1, 64);
    notation_pack(&wanted, "{dtype float64 shape [3 300] region 1 offset 64}");
    assert_int_equal(written.size, wanted.size);
    assert_memory_equal(written.data, wanted.data, wanted.size);
    msgpack_sbuffer_destroy(&written);
    msgpack_sbuffer_destroy(&wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(envelopes_are_read_leniently),
        cmocka_unit_test(other_messages_are_refused),
        cmocka_unit_test(tensor_heads_are_checked),
        cmocka_unit_test(a_shared_tensor_is_written_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
