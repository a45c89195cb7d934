/* Calls to a real daemon. Each test runs on its Unix socket, and again on TCP. */
#include "tests/client/support.h"

#include <poll.h>

static test_daemon served;
static const char *address;
static td_client *client;

static int open_client(void **state __attribute__((unused))) {
    client = connect_to(address, NULL);
    return 0;
}

static int close_client(void **state __attribute__((unused))) {
    td_close(client);
    return 0;
}

static const int64_t sides[] = {0, 1, 45, 46, 254, 600, 3000};

TEST(results_come_back_by_every_route) {
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        td_tensor x = new_plane(sides[i], sides[i]), buffer = new_plane(sides[i] + 2, sides[i] + 3);
        const td_arg routes[][2] = {{{0}},
                                    {td_stream(false)},
                                    {td_into(&buffer)},
                                    {td_into(&buffer), td_stream(false)},
                                    {td_into(&buffer), td_stream(true)}};
        for (size_t j = 0; j < COUNT_OF(routes); j++) {
            td_tensor y;
            fill_pattern(&buffer);
            assert_ok(td_call(client, "pad", PAD(&x, routes[j][0], routes[j][1]), &y, &error));
            assert_padded(&x, &y);
            assert_int_equal(y.data == buffer.data, j >= 2);
            if (y.data != buffer.data)
                free(y.data);
        }
        free(x.data);
        free(buffer.data);
    }
}

TEST(a_refusal_leaves_the_connection_usable) {
    td_tensor x = new_plane(1000, 1000), small = new_plane(2, 2);
    assert_fails(td_call(client, "nothing", NULL, NULL, &error), TD_UNKNOWN_METHOD, "nothing");
    assert_fails(td_call(client, "pad", PAD(&x, td_text_arg("mode", "odd")), NULL, &error),
                 TD_INVALID_ARGUMENT, "mode");
    assert_fails(td_call(client, "pad", PAD(&x, td_into(&small)), NULL, &error),
                 TD_INVALID_ARGUMENT, "td_into");
    assert_fails(td_call(client, "pad", PAD(&x, td_into(&small), td_stream(true)), NULL, &error),
                 TD_INVALID_ARGUMENT, "td_into");
    assert_pattern(small.data, 0, 4);
    assert_ok(td_call(client, "pad", PAD(&x), NULL, &error));
    free(x.data);
    free(small.data);
}

typedef struct {
    td_tensor copy;
    size_t size, chunks, wanted_chunks;
} collector;

static bool collect(void *context, const td_tensor *whole, size_t offset, const void *bytes,
                    size_t size) {
    collector *self = context;
    assert_int_equal(offset, self->size);
    assert_int_equal(whole->dtype, TD_UINT8);
    if (self->copy.data)
        memcpy((char *)self->copy.data + offset, bytes, size);
    self->size += size;
    return ++self->chunks != self->wanted_chunks;
}

TEST(a_callback_gets_each_chunk) {
    td_tensor x = new_plane(3000, 3000), y;
    collector got = {.copy = new_plane(3002, 3002)};
    assert_ok(td_call(client, "pad", PAD(&x, td_on_chunk(collect, &got)), &y, &error));
    assert_true(got.chunks > 1 && got.size == td_tensor_bytes(&y) && !y.data);
    assert_padded(&x, &got.copy);
    free(x.data);
    free(got.copy.data);
}

static td_tensor one_element = {TD_UINT8, 2, {1, 1}, "x"};

/* 640 GB, which no test waits for. */
#define ENDLESS(...) \
    TD_ARGS(td_tensor_arg("x", &one_element), td_int_arg("pads", 400000), __VA_ARGS__)

TEST(an_endless_stream_ends_by_callback_cancel_or_deadline) {
    collector got = {.wanted_chunks = 2};
    assert_fails(td_call(client, "pad", ENDLESS(td_on_chunk(collect, &got)), NULL, &error),
                 TD_CANCELLED, "callback");
    assert_int_equal(got.chunks, 2);

    got = (collector){0};
    uint32_t id = td_send(client, "pad", ENDLESS(td_on_chunk(collect, &got)), NULL, &error);
    while (got.chunks == 0)
        assert_null(td_receive(client, 0));
    assert_ok(td_cancel(client, id, &error));
    assert_reply(client, TD_CANCELLED, "");

    got = (collector){0};
    assert_fails(
        td_call(client, "pad", ENDLESS(td_on_chunk(collect, &got), td_timeout_ms(5)), NULL, &error),
        TD_DEADLINE_EXCEEDED, "");
}

TEST(a_dry_run_needs_no_elements) {
    td_tensor x = {TD_FLOAT64, 3, {5, 100000, 100000}, NULL}, y;
    assert_ok(td_call(client, "pad", PAD(&x, td_dry_run()), &y, &error));
    assert_true(y.dtype == TD_FLOAT64 && y.rank == 3 && y.shape[2] == 100002 && !y.data);
}

TEST(other_results_are_values) {
    td_reply *pong = td_query(client, "ping", NULL, &error);
    td_reply *ops = td_query(client, "ops", NULL, &error);
    assert_ok(pong && ops);
    assert_string_equal(pong->value.text, "pong");
    const td_value *first = td_member(td_member(&ops->value, "pad"), "args")->items;
    assert_string_equal(td_member(first, "name")->text, "x");
    assert_true(td_member(first, "required")->integer);
    td_release(client, pong);
    td_release(client, NULL);
}

TEST(stored_tensors_feed_a_pipeline) {
    td_tensor x = {TD_FLOAT32, 2, {1, 2}, (float[]){1, -2}}, y;
    const td_arg *name = TD_ARGS(td_text_arg("name", "sum"));
    assert_ok(td_call(client, "put", TD_ARGS(name[0], td_tensor_arg("tensor", &x)), &y, &error));
    assert_true(y.shape[1] == 2 && !y.data);
    const td_arg *add =
        TD_ARGS(td_named_arg("x", "sum"), td_tensor_arg("bias", &x), td_store("sum"));
    for (int i = 0; i < 19; i++)
        assert_ok(td_send(client, "bias_add", add, NULL, &error));
    assert_ok(
        td_call(client, "run",
                TD_ARGS(TD_STEP("relu", td_named_arg("x", "sum"), td_as("a"), td_store("b")),
                        TD_STEP("pad", td_named_arg("x", "a"), TD_INTS_ARG("pads", 0, 0, 1, 0))),
                &y, &error));
    assert_memory_equal(y.data, ((float[]){0, 20, 0}), td_tensor_bytes(&y));
    free(y.data);
    for (int i = 0; i < 19; i++)
        assert_reply(client, TD_OK, "");

    assert_ok(td_call(client, "get", name, &y, &error));
    assert_memory_equal(y.data, ((float[]){20, -40}), td_tensor_bytes(&x));
    free(y.data);
    assert_ok(td_call(client, "drop", name, &y, &error));
    td_reply *list = td_query(client, "list", NULL, &error);
    assert_true(list && list->value.count == 1);
    assert_string_equal(list->value.items[0].key, "b");
}

/* The daemon stops reading a client that leaves a few MB unread. */
TEST(a_long_pipeline_does_not_deadlock) {
    td_tensor planes[] = {new_plane(3, 3), new_plane(60, 60), new_plane(500, 500)};
    for (size_t i = 0; i < 900; i++)
        assert_ok(
            td_send(client, "pad", PAD(&planes[i % 3], td_stream(i % 2)), &planes[i % 3], &error));
    size_t count = 0;
    for (td_reply *reply; (reply = td_receive(client, -1)); count++) {
        assert_string_equal(reply->error.message, "");
        if (count % 7 == 0)
            assert_padded(reply->context, &reply->tensor);
        td_release(client, reply);
    }
    assert_int_equal(count, 900);
    for (size_t i = 0; i < COUNT_OF(planes); i++)
        free(planes[i].data);
}

TEST(one_event_loop_drives_many_clients) {
    enum { CLIENTS = 8 };
    td_tensor x = new_plane(700, 700);
    td_client *clients[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = connect_to(address, NULL);
        assert_ok(td_send(clients[i], "pad", PAD(&x), NULL, &error));
    }
    for (size_t done = 0; done < CLIENTS;) {
        struct pollfd targets[CLIENTS];
        for (size_t i = 0; i < CLIENTS; i++) {
            td_watch watch = td_watch_of(clients[i]);
            targets[i] = (struct pollfd){watch.descriptor, watch.events, 0};
        }
        assert_true(poll(targets, CLIENTS, -1) > 0);
        for (size_t i = 0; i < CLIENTS; i++) {
            td_progress(clients[i], targets[i].revents);
            for (td_reply *reply; (reply = td_take(clients[i])); done++)
                assert_padded(&x, &reply->tensor);
        }
    }
    for (size_t i = 0; i < CLIENTS; i++)
        td_close(clients[i]);
    free(x.data);
}

static td_tensor allocate_plane(int64_t height, int64_t width) {
    td_tensor plane = {TD_UINT8, 2, {height, width}, NULL};
    assert_ok(td_alloc(client, &plane, &error));
    fill_pattern(&plane);
    return plane;
}

TEST(allocated_tensors_travel_by_reference_where_they_can) {
    bool local = address == served.address;
    td_tensor x = allocate_plane(1200, 1000), y = allocate_plane(1202, 1002), result;
    assert_int_equal(td_is_shared(client, &x), local);
    assert_ok(td_send(client, "pad", PAD(&x, td_into(&y)), NULL, &error));
    td_progress(client, POLLOUT);
    if (local) /* a megabyte would not have fitted in the socket */
        assert_int_equal(td_watch_of(client).events, POLLIN);
    assert_reply(client, TD_OK, "");
    assert_padded(&x, &y);

    td_tensor rows = {TD_UINT8, 2, {5, 1000}, (char *)x.data + 7000};
    assert_int_equal(td_is_shared(client, &rows), local);
    assert_ok(td_call(client, "pad", PAD(&rows, td_into(&y)), &result, &error));
    assert_ptr_equal(result.data, y.data);
    assert_padded(&rows, &result);
    assert_false(td_is_shared(client, &(td_tensor){TD_FLOAT32, 0, {0}, (char *)x.data + 1}));
    assert_false(td_is_shared(client, &(td_tensor){TD_UINT8, 1, {1200001}, x.data}));
}

TEST(a_result_never_spills_from_its_buffer) {
    td_tensor x = allocate_plane(10, 10), room = allocate_plane(100, 100);
    td_tensor part = {TD_UINT8, 1, {100}, room.data};
    assert_fails(td_call(client, "pad", PAD(&x, td_into(&part)), NULL, &error), TD_INVALID_ARGUMENT,
                 "");
    part.data = (char *)room.data + 9900;
    assert_false(td_call(client, "pad", PAD(&x, td_into(&part)), NULL, &error));
    assert_pattern(room.data, 0, 10000);
}

TEST(a_result_is_written_in_the_middle_of_a_region) {
    td_tensor x = allocate_plane(10, 10), room = allocate_plane(100, 100);
    td_tensor part = {TD_UINT8, 2, {12, 12}, (char *)room.data + 100};
    assert_ok(td_send(client, "pad", PAD(&x, td_into(&part)), NULL, &error));
    td_progress(client, POLLOUT);
    if (address == served.address) { /* it is there before the reply is read */
        assert_int_equal(poll(&(struct pollfd){td_watch_of(client).descriptor, POLLIN, 0}, 1, -1),
                         1);
        assert_padded(&x, &part);
    }
    assert_reply(client, TD_OK, "");
    assert_padded(&x, &part);
    assert_pattern((char *)room.data + 244, 244, 10000 - 244);
}

TEST(a_result_may_replace_its_input) {
    td_tensor room = allocate_plane(3002, 3002), x = new_plane(3000, 3000), view = x;
    view.data = room.data;
    assert_ok(td_call(client, "pad", PAD(&view, td_into(&room)), NULL, &error));
    assert_padded(&x, &room);
    free(x.data);
}

TEST(a_request_that_is_sent_again_has_the_new_elements) {
    td_tensor planes[] = {new_plane(0, 3), new_plane(3, 3), new_plane(600, 600),
                          allocate_plane(9, 9)};
    for (td_tensor *x = planes; x < planes + COUNT_OF(planes); x++) {
        uint32_t id = td_send(client, "pad", PAD(x), x, &error);
        td_reply *reply = td_receive(client, -1);
        for (int round = 1; round <= 3; round++) {
            memset(x->data, round, td_tensor_bytes(x));
            assert_ok(td_resend(client, reply, &error));
            reply = td_receive(client, -1);
            assert_true(reply->id == id && reply->context == x);
            assert_padded(x, &reply->tensor);
        }
        td_release(client, reply);
    }
    assert_null(td_receive(client, -1));
    for (size_t i = 0; i < 3; i++)
        free(planes[i].data);
}

TEST(there_are_more_tensors_than_regions) {
    enum { COUNT = 500 };
    size_t descriptors = count_descriptors(getpid());
    td_tensor planes[COUNT], y = allocate_plane(302, 302), result;
    for (int64_t i = 0; i < COUNT; i++)
        planes[i] = allocate_plane(i % 2 ? 300 : i % 9, 300);
    assert_in_range(count_descriptors(getpid()), descriptors, descriptors + 64);
    for (size_t i = 0; i < COUNT; i++) {
        assert_int_equal(td_is_shared(client, &planes[i]), address == served.address);
        assert_ok(td_call(client, "pad", PAD(&planes[i], td_into(&y)), &result, &error));
        assert_pattern(planes[i].data, 0, td_tensor_bytes(&planes[i]));
        if (i % 5 == 0)
            assert_padded(&planes[i], &result);
        td_free(client, &planes[i]);
    }
    td_free(client, &y);
    td_free(client, &y);
    assert_int_equal(count_descriptors(getpid()), descriptors);
    await_figure(client, "regions", 0, 0);
}

#define WITH_CLIENT(test) cmocka_unit_test_setup_teardown(test, open_client, close_client)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CLIENT(results_come_back_by_every_route),
        WITH_CLIENT(a_refusal_leaves_the_connection_usable),
        WITH_CLIENT(a_callback_gets_each_chunk),
        WITH_CLIENT(an_endless_stream_ends_by_callback_cancel_or_deadline),
        WITH_CLIENT(a_dry_run_needs_no_elements),
        WITH_CLIENT(other_results_are_values),
        WITH_CLIENT(stored_tensors_feed_a_pipeline),
        WITH_CLIENT(a_long_pipeline_does_not_deadlock),
        WITH_CLIENT(one_event_loop_drives_many_clients),
        WITH_CLIENT(allocated_tensors_travel_by_reference_where_they_can),
        WITH_CLIENT(a_result_never_spills_from_its_buffer),
        WITH_CLIENT(a_result_is_written_in_the_middle_of_a_region),
        WITH_CLIENT(a_result_may_replace_its_input),
        WITH_CLIENT(a_request_that_is_sent_again_has_the_new_elements),
        WITH_CLIENT(there_are_more_tensors_than_regions),
    };
    served = daemon_start_with_tcp(DAEMON_FLAGS("--max-memory", "128M"));
    address = served.address;
    int failures = cmocka_run_group_tests_name("unix", tests, NULL, NULL);
    address = served.tcp_address;
    failures += cmocka_run_group_tests_name("tcp", tests, NULL, NULL);
    daemon_stop(&served);
    return failures;
}
