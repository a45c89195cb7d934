/* What the library writes, and what it refuses to. */
#include "tests/client/mock.h"

#include <poll.h>
#include <sys/socket.h>

static td_tensor letters = {TD_UINT8, 2, {1, 2}, "ab"};

static void assert_sent_as(const char *method, const td_arg *args, const char *expected) {
    mock daemon = mock_start(NULL);
    assert_ok(td_send(daemon.client, method, args, NULL, &error));
    assert_string_equal(mock_hear(&daemon), expected);
    mock_stop(&daemon);
}

TEST(each_kind_of_argument_has_its_form) {
    assert_sent_as("new_op",
                   TD_ARGS(td_tensor_arg("x", &letters), td_named_arg("w", "kept"),
                           td_int_arg("i", -3), td_float_arg("f", 0.5), td_bool_arg("b", false),
                           TD_INTS_ARG("p", 1, 2), td_timeout_ms(9),
                           td_list_arg("l", TD_ARGS(td_text_arg(NULL, "t"), td_bool_arg(NULL, 1)))),
                   "[0 1 new_op [{x {dtype uint8 shape [1 2] data <6162>} w kept i -3 f 0.500000 b "
                   "false p [1 2] l [t true]} {stream true timeout_ms 9}]]");
}

TEST(steps_make_a_run) {
    assert_sent_as(
        "run",
        TD_ARGS(TD_STEP("a", td_as("y"), td_int_arg("i", 1)), td_store("z"),
                TD_STEP("b", td_named_arg("x", "y"), td_store("w"))),
        "[0 1 run [{steps [{op a as y args {i 1}} {op b store w args {x y}}]} {store z}]]");
}

TEST(a_view_sends_the_bytes_that_it_covers) {
    uint16_t elements[] = {0, 1, 2, 3, 4, 5};
    td_tensor view = {TD_UINT16, 2, {2, 2}, elements + 2};
    td_pipeline *pipeline = td_pipeline_new();
    int64_t strides[] = {2, -1};
    td_add_step(pipeline, "op", TD_ARGS(TD_INPUTS(td_strided_arg("x", &view, strides))));
    strides[0] = 99;
    assert_sent_as("run", TD_ARGS(td_steps(pipeline), td_stream(false)),
                   "[0 1 run [{steps [{op op as step:0 args {inputs {x {dtype uint16 shape [2 2] "
                   "strides [2 -1] offset 2 data <0100020003000400>}}}}]} {}]]");
    td_pipeline_free(pipeline);
}

TEST(named_results_are_asked_for_without_a_stream) {
    assert_sent_as("infer", TD_ARGS(td_text_arg("model", "m"), TD_INPUTS(td_named_arg("x", "w"))),
                   "[0 1 infer [{model m inputs {x w}} {}]]");
    assert_sent_as(
        "run",
        TD_ARGS(TD_STEP("a", td_as("v"), td_store("s"), td_as("i"), td_store("t")), td_output("i"),
                td_profile()),
        "[0 1 run [{outputs [i] steps [{op a as [v i] store [s t] args {}}]} {profile true}]]");
}

static const char *add_from_the_stack(td_pipeline *pipeline) {
    char text[] = "t";
    td_tensor copy = letters;
    return td_add_step(
        pipeline, text,
        TD_ARGS(td_list_arg(text, TD_ARGS(td_tensor_arg(NULL, &copy), td_text_arg(NULL, text),
                                          TD_INTS_ARG(NULL, 4)))));
}

TEST(a_pipeline_keeps_its_steps_and_names_their_results) {
    td_pipeline *pipeline = td_pipeline_new();
    const char *first = add_from_the_stack(pipeline);
    assert_string_equal(td_add_step(pipeline, "b", TD_ARGS(td_named_arg("x", first), td_as("y"))),
                        "y");
    td_add_step(pipeline, "c", NULL);
    assert_sent_as("run", TD_ARGS(td_steps(pipeline), td_stream(false)),
                   "[0 1 run [{steps [{op t as step:0 args {t [{dtype uint8 shape [1 2] data "
                   "<6162>} t [4]]}} {op b as y args {x step:0}} {op c as step:2 args {}}]} {}]]");
    td_pipeline_free(pipeline);
}

TEST(only_a_result_that_may_be_big_is_streamed) {
    td_tensor big = new_plane(1000, 1000);
    const char *whole = "[0 1 op [{} {}]]", *streamed = "[0 1 op [{} {stream true}]]";
    assert_sent_as("op", NULL, streamed);
    assert_sent_as("op", TD_ARGS(td_into(&big)), streamed);
    assert_sent_as("op", TD_ARGS(td_into(&letters)), whole);
    assert_sent_as("op", TD_ARGS(td_into(&letters), td_stream(true)), streamed);
    assert_sent_as("op", TD_ARGS(td_stream(false)), whole);
    assert_sent_as("ping", NULL, "[0 1 ping [{} {}]]");
    assert_sent_as("op", TD_ARGS(td_tensor_arg("x", &big), td_dry_run()),
                   "[0 1 op [{x {dtype uint8 shape [1000 1000]}} {dry_run true}]]");
    free(big.data);
}

static bool never_called(void *context, const td_tensor *whole, size_t offset, const void *bytes,
                         size_t size) {
    fail_msg("%p %p %zu %p %zu", context, (const void *)whole, offset, bytes, size);
    return false;
}

TEST(a_wrong_call_is_refused_before_anything_is_sent) {
    td_arg endless[2] = {0};
    endless[0] = td_list_arg("l", endless);
    const struct {
        const td_arg *args;
        td_code code;
        const char *complaint;
    } cases[] = {
        {PAD(NULL), TD_INVALID_ARGUMENT, "\"x\": expected a tensor"},
        {PAD(&(td_tensor){0}), TD_INVALID_ARGUMENT, "not a dtype"},
        {PAD((&(td_tensor){TD_UINT8, 9, {0}, ""})), TD_INVALID_ARGUMENT, "axes"},
        {PAD((&(td_tensor){TD_UINT8, 1, {2}, NULL})), TD_INVALID_ARGUMENT, "data is NULL"},
        {PAD((&(td_tensor){TD_INT64, 1, {1 << 29}, ""})), TD_TOO_LARGE, "td_alloc"},
        {TD_ARGS(td_int_arg(NULL, 1)), TD_INVALID_ARGUMENT, "name is NULL"},
        {TD_ARGS(td_text_arg("t", NULL)), TD_INVALID_ARGUMENT, "expected a string"},
        {TD_ARGS(td_ints_arg("p", NULL, 2)), TD_INVALID_ARGUMENT, "2 integers"},
        {TD_ARGS(td_ints_arg("p", NULL, SIZE_MAX)), TD_TOO_LARGE, "values"},
        {TD_ARGS({.kind = 999}), TD_INVALID_ARGUMENT, "zeroed end"},
        {endless, TD_TOO_LARGE, "nested"},
        {TD_ARGS(td_list_arg("l", TD_ARGS(td_dry_run()))), TD_INVALID_ARGUMENT, "holds no options"},
        {TD_ARGS(TD_INPUTS(td_int_arg(NULL, 1))), TD_INVALID_ARGUMENT, "name is NULL"},
        {TD_ARGS(TD_INPUTS(td_tensor_arg("x", NULL))), TD_INVALID_ARGUMENT,
         "\"inputs\": \"x\": expected"},
        {TD_ARGS(td_strided_arg("x", &letters, (int64_t[]){0, INT64_MIN})), TD_TOO_LARGE,
         "stride of axis 1"},
        {TD_ARGS(td_output(NULL)), TD_INVALID_ARGUMENT, "td_output: expected a name"},
        {TD_ARGS(td_store(NULL)), TD_INVALID_ARGUMENT, "td_store: expected a name"},
        {TD_ARGS(td_into(NULL)), TD_INVALID_ARGUMENT, "td_into: expected a tensor"},
        {TD_ARGS(td_on_chunk(NULL, NULL)), TD_INVALID_ARGUMENT, "expected a callback"},
        {TD_ARGS(td_on_chunk(never_called, NULL), td_store("s")), TD_INVALID_ARGUMENT, "exclude"},
        {TD_ARGS(td_dry_run(), td_dry_run()), TD_INVALID_ARGUMENT, "twice"},
        {TD_ARGS(td_as("a"), td_dry_run()), TD_INVALID_ARGUMENT, "td_as: it belongs in a step"},
        {TD_ARGS(td_step("a", NULL), TD_STEP("b", td_dry_run())), TD_INVALID_ARGUMENT,
         "step 1: td_dry_run: it belongs outside a step"},
        {TD_ARGS(TD_STEP("a", td_step("b", NULL))), TD_INVALID_ARGUMENT, "no steps"},
        {TD_ARGS(td_step("a", NULL), td_steps(NULL)), TD_INVALID_ARGUMENT, "exclude"},
    };
    mock daemon = mock_start(NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(td_call(daemon.client, "op", cases[i].args, NULL, &error), cases[i].code,
                     cases[i].complaint);
        td_pipeline *pipeline = td_pipeline_new();
        td_add_step(pipeline, "op", cases[i].args);
        assert_false(td_send(daemon.client, "run", TD_ARGS(td_steps(pipeline)), NULL, NULL));
        td_pipeline_free(pipeline);
    }
    assert_fails(td_query(daemon.client, NULL, NULL, &error), TD_INVALID_ARGUMENT, "a method");
    assert_null(td_receive(daemon.client, -1));
    assert_int_equal(td_watch_of(daemon.client).events, POLLIN);
    mock_stop(&daemon);
}

TEST(requests_wait_in_the_queue_and_leave_together) {
    mock daemon = mock_start(NULL);
    char bytes[4096];
    for (int i = 0; i < 100; i++)
        assert_ok(td_send(daemon.client, "ping", NULL, NULL, &error));
    assert_int_equal(recv(daemon.socket, bytes, sizeof bytes, 0), -1);
    assert_int_equal(td_watch_of(daemon.client).events, POLLIN | POLLOUT);
    td_progress(daemon.client, POLLOUT);
    assert_int_equal(recv(daemon.socket, bytes, sizeof bytes, 0), 100 * 11);
    td_watch watch = td_watch_of(daemon.client);
    assert_true(watch.events == POLLIN && watch.timeout_ms == -1);
    assert_null(td_take(daemon.client));
    assert_null(td_receive(daemon.client, 0));
    assert_null(td_receive(daemon.client, 2));
    mock_stop(&daemon);
}

TEST(a_cancel_overtakes_the_queue_but_splits_no_request) {
    mock daemon = mock_start(NULL);
    td_client *client = daemon.client;
    td_tensor big = new_plane(2000, 2000);
    uint32_t started = td_send(client, "op", PAD(&big), NULL, &error);
    uint32_t unsent = td_send(client, "dropped", NULL, NULL, &error);
    assert_ok(td_send(client, "last", NULL, NULL, &error));
    td_progress(client, POLLOUT);
    assert_ok(td_cancel(client, started, &error));
    assert_ok(td_cancel(client, unsent, &error));
    assert_ok(td_cancel(client, unsent, &error));
    assert_reply(client, TD_CANCELLED, "before it was sent");
    assert_fails(td_cancel(client, unsent, &error), TD_NOT_FOUND, "not in flight");
    assert_contains(mock_hear(&daemon), "[0 1 op ");
    assert_string_equal(mock_hear(&daemon), "[0 4 cancel [{id 1} {}]]");
    assert_contains(mock_hear(&daemon), "last");
    mock_say(&daemon, "[1, 4, nil, true] [1, 1, [cancelled, asked], nil]");
    assert_reply(client, TD_CANCELLED, "asked");
    assert_null(td_take(client));
    free(big.data);
    mock_stop(&daemon);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_argument_has_its_form),
        cmocka_unit_test(steps_make_a_run),
        cmocka_unit_test(a_view_sends_the_bytes_that_it_covers),
        cmocka_unit_test(named_results_are_asked_for_without_a_stream),
        cmocka_unit_test(a_pipeline_keeps_its_steps_and_names_their_results),
        cmocka_unit_test(only_a_result_that_may_be_big_is_streamed),
        cmocka_unit_test(a_wrong_call_is_refused_before_anything_is_sent),
        cmocka_unit_test(requests_wait_in_the_queue_and_leave_together),
        cmocka_unit_test(a_cancel_overtakes_the_queue_but_splits_no_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
