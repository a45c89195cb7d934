/* What a program that was built against libtensord 0.1.0 relies on, on 64-bit Linux. This file
 * links the shared library, as such a program does. Add to these facts, and never change one. */
#include "tests/testing.h"

#include <dlfcn.h>
#include <tensord.h>

/* The _Generic does not compile if the function's type has changed. */
#define ASSERT_EXPORTED(name, result, ...) \
    assert_exported(#name, (void *)_Generic(&(name), result(*)(__VA_ARGS__) : (name)))

#define ASSERT_FIELD(type, field, offset, size)                         \
    assert_field(#type "." #field, offsetof(type, field) == (offset) && \
                                       sizeof(__typeof__(((type *)0)->field)) == (size))

static void assert_exported(const char *name, const void *function) {
    if (dlsym(RTLD_DEFAULT, name) != function)
        fail_msg("the shared library does not export %s", name);
}

static void assert_field(const char *name, bool unchanged) {
    if (!unchanged)
        fail_msg("%s has moved, or changed its size", name);
}

TEST(every_function_is_exported_with_its_type) {
    ASSERT_EXPORTED(td_dtype_name, const char *, td_dtype);
    ASSERT_EXPORTED(td_dtype_size, size_t, td_dtype);
    ASSERT_EXPORTED(td_tensor_count, int64_t, const td_tensor *);
    ASSERT_EXPORTED(td_tensor_bytes, size_t, const td_tensor *);
    ASSERT_EXPORTED(td_code_name, const char *, td_code);
    ASSERT_EXPORTED(td_connect, td_client *, const char *, td_error *);
    ASSERT_EXPORTED(td_connect_with, td_client *, const char *, const td_settings *, td_error *);
    ASSERT_EXPORTED(td_close, void, td_client *);
    ASSERT_EXPORTED(td_tensor_arg, td_arg, const char *, const td_tensor *);
    ASSERT_EXPORTED(td_named_arg, td_arg, const char *, const char *);
    ASSERT_EXPORTED(td_int_arg, td_arg, const char *, int64_t);
    ASSERT_EXPORTED(td_float_arg, td_arg, const char *, double);
    ASSERT_EXPORTED(td_bool_arg, td_arg, const char *, bool);
    ASSERT_EXPORTED(td_text_arg, td_arg, const char *, const char *);
    ASSERT_EXPORTED(td_ints_arg, td_arg, const char *, const int64_t *, size_t);
    ASSERT_EXPORTED(td_list_arg, td_arg, const char *, const td_arg *);
    ASSERT_EXPORTED(td_step, td_arg, const char *, const td_arg *);
    ASSERT_EXPORTED(td_as, td_arg, const char *);
    ASSERT_EXPORTED(td_into, td_arg, const td_tensor *);
    ASSERT_EXPORTED(td_on_chunk, td_arg, td_chunk_callback *, void *);
    ASSERT_EXPORTED(td_store, td_arg, const char *);
    ASSERT_EXPORTED(td_dry_run, td_arg, void);
    ASSERT_EXPORTED(td_timeout_ms, td_arg, int64_t);
    ASSERT_EXPORTED(td_stream, td_arg, bool);
    ASSERT_EXPORTED(td_pipeline_new, td_pipeline *, void);
    ASSERT_EXPORTED(td_add_step, const char *, td_pipeline *, const char *, const td_arg *);
    ASSERT_EXPORTED(td_steps, td_arg, const td_pipeline *);
    ASSERT_EXPORTED(td_pipeline_free, void, td_pipeline *);
    ASSERT_EXPORTED(td_member, const td_value *, const td_value *, const char *);
    ASSERT_EXPORTED(td_release, void, td_client *, td_reply *);
    ASSERT_EXPORTED(td_call, bool, td_client *, const char *, const td_arg *, td_tensor *,
                    td_error *);
    ASSERT_EXPORTED(td_query, td_reply *, td_client *, const char *, const td_arg *, td_error *);
    ASSERT_EXPORTED(td_send, uint32_t, td_client *, const char *, const td_arg *, void *,
                    td_error *);
    ASSERT_EXPORTED(td_resend, bool, td_client *, td_reply *, td_error *);
    ASSERT_EXPORTED(td_receive, td_reply *, td_client *, int);
    ASSERT_EXPORTED(td_cancel, bool, td_client *, uint32_t, td_error *);
    ASSERT_EXPORTED(td_watch_of, td_watch, const td_client *);
    ASSERT_EXPORTED(td_progress, void, td_client *, short);
    ASSERT_EXPORTED(td_take, td_reply *, td_client *);
    ASSERT_EXPORTED(td_alloc, bool, td_client *, td_tensor *, td_error *);
    ASSERT_EXPORTED(td_free, void, td_client *, td_tensor *);
    ASSERT_EXPORTED(td_is_shared, bool, const td_client *, const td_tensor *);
}

TEST(every_field_keeps_its_place) {
    ASSERT_FIELD(td_tensor, dtype, 0, 4);
    ASSERT_FIELD(td_tensor, rank, 4, 4);
    ASSERT_FIELD(td_tensor, shape, 8, 64);
    ASSERT_FIELD(td_tensor, data, 72, 8);
    ASSERT_FIELD(td_error, code, 0, 4);
    ASSERT_FIELD(td_error, message, 4, 508);
    ASSERT_FIELD(td_settings, size, 0, 8);
    ASSERT_FIELD(td_settings, token, 8, 8);
    ASSERT_FIELD(td_settings, token_file, 16, 8);
    ASSERT_FIELD(td_settings, connect_timeout_ms, 24, 4);
    ASSERT_FIELD(td_settings, reply_timeout_ms, 28, 4);
    ASSERT_FIELD(td_settings, retries, 32, 4);
    ASSERT_FIELD(td_settings, backoff_ms, 36, 4);
    ASSERT_FIELD(td_arg, kind, 0, 4);
    ASSERT_FIELD(td_arg, name, 8, 8);
    ASSERT_FIELD(td_arg, pointer, 16, 8);
    ASSERT_FIELD(td_arg, value, 24, 8);
    ASSERT_FIELD(td_value, type, 0, 4);
    ASSERT_FIELD(td_value, key, 8, 8);
    ASSERT_FIELD(td_value, integer, 16, 8);
    ASSERT_FIELD(td_value, real, 24, 8);
    ASSERT_FIELD(td_value, text, 32, 8);
    ASSERT_FIELD(td_value, count, 40, 8);
    ASSERT_FIELD(td_value, items, 48, 8);
    ASSERT_FIELD(td_reply, id, 0, 4);
    ASSERT_FIELD(td_reply, context, 8, 8);
    ASSERT_FIELD(td_reply, error, 16, 512);
    ASSERT_FIELD(td_reply, tensor, 528, 80);
    ASSERT_FIELD(td_reply, value, 608, 56);
    ASSERT_FIELD(td_reply, retries, 664, 4);
    ASSERT_FIELD(td_watch, descriptor, 0, 4);
    ASSERT_FIELD(td_watch, events, 4, 2);
    ASSERT_FIELD(td_watch, timeout_ms, 8, 4);
    ASSERT_FIELD(td_watch, generation, 12, 4);
}

/* td_settings and td_reply may grow: the first tells its size, and the library allocates the
 * second. */
TEST(the_structs_that_programs_allocate_keep_their_size) {
    assert_int_equal(sizeof(td_tensor), 80);
    assert_int_equal(sizeof(td_error), 512);
    assert_int_equal(sizeof(td_arg), 32);
    assert_int_equal(sizeof(td_value), 56);
    assert_int_equal(sizeof(td_watch), 16);
}

TEST(every_constant_keeps_its_value) {
    assert_int_equal(TD_FLOAT32, 1);
    assert_int_equal(TD_FLOAT64, 2);
    assert_int_equal(TD_UINT8, 3);
    assert_int_equal(TD_INT64, 4);
    assert_int_equal(TD_MAX_RANK, 8);
    assert_int_equal(TD_OK, 0);
    assert_int_equal(TD_INVALID_ARGUMENT, 1);
    assert_int_equal(TD_UNKNOWN_METHOD, 2);
    assert_int_equal(TD_NOT_FOUND, 3);
    assert_int_equal(TD_TOO_LARGE, 4);
    assert_int_equal(TD_OVERLOADED, 5);
    assert_int_equal(TD_CANCELLED, 6);
    assert_int_equal(TD_DEADLINE_EXCEEDED, 7);
    assert_int_equal(TD_UNAUTHENTICATED, 8);
    assert_int_equal(TD_SHUTTING_DOWN, 9);
    assert_int_equal(TD_PROTOCOL, 10);
    assert_int_equal(TD_DISCONNECTED, 11);
    assert_int_equal(TD_TIMED_OUT, 12);
    assert_int_equal(TD_NO_MEMORY, 13);
    assert_int_equal(TD_SYSTEM, 14);
    assert_int_equal(TD_NIL, 0);
    assert_int_equal(TD_BOOL, 1);
    assert_int_equal(TD_INT, 2);
    assert_int_equal(TD_FLOAT, 3);
    assert_int_equal(TD_TEXT, 4);
    assert_int_equal(TD_LIST, 5);
    assert_int_equal(TD_MAP, 6);
}

/* The library gets past the settings, as far as the address. */
TEST(settings_of_the_released_size_are_accepted) {
    td_settings settings = {.size = 48};
    td_error error;
    assert_null(td_connect_with("nowhere", &settings, &error));
    assert_contains(error.message, "unix:PATH");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_function_is_exported_with_its_type),
        cmocka_unit_test(every_field_keeps_its_place),
        cmocka_unit_test(the_structs_that_programs_allocate_keep_their_size),
        cmocka_unit_test(every_constant_keeps_its_value),
        cmocka_unit_test(settings_of_the_released_size_are_accepted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
