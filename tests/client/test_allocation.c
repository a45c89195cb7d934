/* Makes each allocation of libtensord fail in turn. */
#include "tests/client/support.h"
#include "tests/faults.h"

#include <poll.h>

static fault_plan plan;
static test_daemon served;
static uint8_t pixels[60 * 60];
static td_tensor plane = {TD_UINT8, 2, {60, 60}, pixels};

static bool count_bytes(void *context, const td_tensor *whole, size_t offset, const void *bytes,
                        size_t size) {
    assert_true(whole && bytes);
    *(size_t *)context = offset + size;
    return true;
}

static bool call_each_way(td_client *client) {
    td_tensor shared = {TD_UINT8, 2, {62, 62}, NULL}, y;
    size_t size = 0;
    if (!td_call(client, "pad", PAD(&plane), &y, &error))
        return false;
    assert_padded(&plane, &y);
    free(y.data);
    if (!td_call(client, "pad", PAD(&plane, td_on_chunk(count_bytes, &size)), NULL, &error) ||
        !td_query(client, "ops", NULL, &error) || !td_alloc(client, &shared, &error) ||
        !td_call(client, "pad", PAD(&plane, td_into(&shared)), NULL, &error))
        return false;
    assert_int_equal(size, td_tensor_bytes(&shared));
    assert_padded(&plane, &shared);
    td_free(client, &shared);
    return true;
}

static bool run_a_chain(td_client *client) {
    td_pipeline *chain = td_pipeline_new();
    const char *name = td_add_step(chain, "pad", PAD(&plane));
    for (int i = 0; i < 100; i++)
        name =
            td_add_step(chain, "pad", TD_ARGS(td_named_arg("x", name), TD_INTS_ARG("pads", 0, 0)));
    td_tensor y;
    bool ran = td_call(client, "run", TD_ARGS(td_steps(chain)), &y, &error);
    td_pipeline_free(chain);
    if (ran) {
        assert_padded(&plane, &y);
        free(y.data);
    }
    return ran;
}

/* The model has external data and two outputs. */
static bool load_and_infer(td_client *client) {
    td_tensor x = {TD_FLOAT32, 2, {1, 2}, (float[]){1, 10}},
              ids = {TD_INT64, 1, {1}, &(int64_t){0}};
    const td_arg *args = TD_ARGS(td_text_arg("model", "m"), td_profile(),
                                 TD_INPUTS(td_tensor_arg("x", &x), td_tensor_arg("ids:0", &ids)));
    td_reply *reply = td_load(client, "m", SAMPLES "layer.onnx", NULL, &error)
                          ? td_query(client, "infer", args, &error)
                          : NULL;
    if (!reply)
        return false;
    assert_memory_equal(reply->tensor.data, ((float[]){31, 42}), 2 * sizeof(float));
    assert_memory_equal(td_result_of(reply, "rows")->data, ((float[]){1, 2}), 2 * sizeof(float));
    assert_int_equal(reply->profile.type, TD_LIST);
    return true;
}

static bool send_many_and_cancel_one(td_client *client) {
    uint32_t id = 0;
    for (int i = 0; i < 20; i++) {
        id = td_send(client, "ping", NULL, NULL, &error);
        if (!id)
            return false;
    }
    td_progress(client, POLLOUT);
    if (!td_cancel(client, id, &error))
        return false;
    for (td_reply *reply; (reply = td_receive(client, -1)); td_release(client, reply)) {
        error = reply->error;
        if (error.code != TD_OK)
            return false;
    }
    return true;
}

static void fail_each_in_turn(const char *address) {
    size_t descriptors = count_descriptors(getpid());
    int failures = 0;
    plan.doomed = 0;
    do {
        plan.doomed++;
        plan.allocations = 0;
        td_client *client = td_connect_with(address, TD_SETTINGS(.token = "unused"), &error);
        if (!client || !call_each_way(client) || !run_a_chain(client) || !load_and_infer(client) ||
            !send_many_and_cancel_one(client)) {
            assert_true(plan.allocations >= plan.doomed);
            assert_true(error.code == TD_NO_MEMORY || strstr(error.message, "out of memory"));
            failures++;
        }
        td_close(client);
        assert_int_equal(count_descriptors(getpid()), descriptors);
    } while (plan.allocations >= plan.doomed);
    plan.doomed = 0;
    assert_true(failures > 40);
}

TEST(a_failed_allocation_is_an_error_and_nothing_worse) {
    fail_each_in_turn(served.address);
    fail_each_in_turn(served.tcp_address);
}

TEST(a_steady_load_allocates_nothing) {
    td_client *client = connect_to(served.address, NULL);
    td_tensor small = {TD_UINT8, 2, {8, 8}, pixels};
    for (int round = 0; round < 10; round++) {
        plan.allocations = 0;
        for (int i = 0; i < 32; i++)
            assert_ok(td_send(client, "pad", PAD(&small), NULL, &error));
        for (int i = 0; i < 32; i++)
            assert_reply(client, TD_OK, "");
        assert_int_equal(plan.allocations > 0, round == 0);
    }
    td_close(client);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_allocation_is_an_error_and_nothing_worse),
        cmocka_unit_test(a_steady_load_allocates_nothing),
    };
    faults = &plan;
    fill_pattern(&plane);
    served = daemon_start_with_tcp(NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    daemon_stop(&served);
    return failures;
}
