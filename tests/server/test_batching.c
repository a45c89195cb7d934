/* Which inferences start when, and with which others. */
#include "server/base/units.h"
#include "tests/server/stepped.h"

#include <stdio.h>
#include <string.h>

enum { MEMBERS = 4, BAD_TOKEN = 99, SHOWN_BYTES = 160 };

/* One token in, and 32 bytes out, all of which the notation shows. */
#define EMBED \
    "infer [{model m inputs {ids {dtype int64 shape [1 1] data <%02x00000000000000>}}} %s]"

/* It takes many slices, and an arena of some MiB. */
#define CUBER \
    "input x float32[n:1, n:1]; a = MatMul(x, x); b = MatMul(a, x); y = ReduceMax(b); output y"

static char alone[PEERS][SHOWN_BYTES];

static void send_token(int peer, int token, const char *options) {
    peer_send(&peers[peer], "[0 1 " EMBED "]", token, options);
}

static void send_tokens(int count) {
    for (int i = 0; i < count; i++)
        send_token(i, i, "");
}

static const char *outcome_of(int peer) {
    step_until_idle(&peers[peer]);
    return raw_outcome(&peers[peer].inbox, 1);
}

static void expect_own_results(int first, int end) {
    for (int i = first; i < end; i++)
        assert_string_equal(outcome_of(i), alone[i]);
}

/* The first batch of a size only starts its planning. */
static int start_embedder(void **state __attribute__((unused))) {
    stepped_start(256 * MIB);
    assert_starts(peer_load(peers, "m", EMBEDDER, "max_batch 4"), "{inputs");
    for (int i = 0; i < PEERS; i++)
        snprintf(alone[i], SHOWN_BYTES, "%s", peer_call(peers, EMBED, i, ""));
    assert_starts(alone[0], "{y {dtype float32 shape [1 1 8] data <");
    assert_string_not_equal(alone[0], alone[1]);
    for (int count = 2; count <= MEMBERS; count++) {
        send_tokens(count);
        expect_own_results(0, count);
        finish_background_work();
    }
    service->scheduler.inferences = service->scheduler.batches = 0;
    return 0;
}

TEST(waiting_requests_merge_up_to_max_batch_and_keep_their_bits) {
    send_tokens(2 * MEMBERS + 3);
    expect_own_results(0, 2 * MEMBERS + 3);
    assert_int_equal(service->scheduler.inferences, 2 * MEMBERS + 3);
    assert_int_equal(service->scheduler.batches, 3);
}

TEST(a_lone_request_starts_at_once) {
    send_tokens(1);
    scheduler_dispatch(&service->scheduler);
    assert_int_equal(service->scheduler.batches, 1);
    expect_own_results(0, 1);
}

/* The elements of the only result in the last response. */
static const char *last_elements(const struct peer *peer) {
    const msgpack_object *results = &peer->inbox.last.data.via.array.ptr[3];
    return td_map_find(&results->via.map.ptr->val, "data")->via.bin.ptr;
}

#define EMBED_TWO                                               \
    "infer [{model m inputs {ids {dtype int64 shape [%s] data " \
    "<07000000000000000100000000000000>}}}]"

TEST(members_may_have_several_samples_but_no_other_length) {
    const char *shapes[] = {"2 1", "1 2"};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        char expected[64];
        assert_starts(peer_call(&peers[2], EMBED_TWO, shapes[i]), "{y");
        memcpy(expected, last_elements(&peers[2]), sizeof expected);
        uint64_t before = service->scheduler.batches;
        send_token(0, 0, "");
        peer_send(&peers[2], "[0 1 " EMBED_TWO "]", shapes[i]);
        send_token(1, 1, "");
        expect_own_results(0, 2);
        assert_contains(outcome_of(2), shapes[i]);
        assert_memory_equal(last_elements(&peers[2]), expected, sizeof expected);
        assert_int_equal(service->scheduler.batches - before, 1 + i);
    }
}

TEST(a_profiled_request_runs_alone) {
    send_token(0, 0, "{profile true}");
    send_token(1, 1, "");
    step_until_idle(peers);
    raw_expect(&peers[0].inbox, "[2 profile [1 [{");
    expect_own_results(0, 2);
    assert_int_equal(service->scheduler.batches, 2);
}

TEST(a_member_that_fails_spoils_no_other) {
    send_tokens(MEMBERS - 1);
    send_token(MEMBERS - 1, BAD_TOKEN, "");
    expect_own_results(0, MEMBERS - 1);
    assert_starts(outcome_of(MEMBERS - 1), "[invalid_argument");
    assert_int_equal(service->scheduler.inferences, MEMBERS);
    assert_int_equal(service->scheduler.batches, 1 + MEMBERS);
}

TEST(a_member_that_is_cancelled_or_times_out_leaves_its_batch_at_once) {
    send_token(0, 0, "");
    send_token(1, 1, "{timeout_ms 1}");
    send_token(2, 2, "");
    send_token(3, 3, "");
    scheduler_dispatch(&service->scheduler);
    peer_send(&peers[0], "[0 2 cancel [{id 1}]]");
    raw_expect(&peers[0].inbox, "[1 2 nil true]");
    raw_expect(&peers[0].inbox, "[1 1 [cancelled");
    while (!session_is_idle(&peers[1].rpc.session))
        finish_background_work();
    raw_expect(&peers[1].inbox, "[1 1 [deadline_exceeded");
    expect_own_results(2, MEMBERS);
    assert_int_equal(service->scheduler.batches, 1);
}

TEST(a_batch_that_all_have_left_gives_its_memory_back) {
    size_t before = budget_used(&service->budget);
    send_tokens(MEMBERS);
    scheduler_dispatch(&service->scheduler);
    for (int i = 0; i < MEMBERS; i++) {
        peer_send(&peers[i], "[0 2 cancel [{id 1}]]");
        raw_expect(&peers[i].inbox, "[1 2 nil true]");
    }
    while (service->pool.submitted > 0)
        step();
    assert_int_equal(budget_used(&service->budget), before);
}

TEST(requests_that_have_started_finish_on_the_model_that_was_replaced) {
    send_tokens(MEMBERS);
    peer_send(&peers[MEMBERS], "[0 1 load [{name m model %s}]]", model_tensor(NEGATOR));
    finish_background_work();
    assert_starts(outcome_of(MEMBERS), "{inputs [{name x");
    expect_own_results(0, MEMBERS);
    finish_background_work();
    assert_in_range(budget_used(&service->budget), 0, MIB / 2);
}

static void start_cuber(void) {
    stepped_start(256 * MIB);
    peer_load(peers, "cuber", CUBER, "");
    peer_load(peers, "m", EMBEDDER, "");
    peer_call(peers, "init_uniform [{shape [700 700] stdv 1} {store public/square}]");
    assert_starts(peer_call(peers, EMBED, 0, "{dry_run true}"), "{y");
}

static void send_cube(int peer, int id) {
    peer_send(&peers[peer], "[0 %d infer [{model cuber inputs {x public/square}}]]", id);
    finish_background_work();
}

TEST(a_short_inference_is_answered_while_long_ones_fill_their_slots) {
    start_cuber();
    size_t used_by_running = 0;
    for (int i = 1; i < PEERS; i++) {
        send_cube(i, 1);
        scheduler_dispatch(&service->scheduler);
        used_by_running = i == STEPPED_THREADS ? budget_used(&service->budget) : used_by_running;
    }
    assert_int_equal(service->scheduler.batches, STEPPED_THREADS);
    assert_in_range(budget_used(&service->budget), used_by_running, used_by_running + MIB / 4);
    assert_starts(peer_call(peers, EMBED, 0, ""), "{y");
    assert_int_equal(service->counters.in_flight, PEERS - 1);
}

TEST(a_connection_with_many_requests_does_not_hold_up_one_with_few) {
    start_cuber();
    for (int id = 1; id <= MAX_RUNNING; id++)
        send_cube(0, id);
    send_cube(1, 1);
    scheduler_dispatch(&service->scheduler);
    assert_starts(outcome_of(1), "{y");
    assert_true(peers[0].rpc.session.running_count >= MAX_RUNNING - STEPPED_THREADS);
}

/* Leaves room for one and a half of the arenas that a cube needs. */
static size_t crowd_memory(void) {
    send_cube(1, 1);
    size_t before = budget_used(&service->budget);
    scheduler_dispatch(&service->scheduler);
    size_t arena_bytes = budget_used(&service->budget) - before;
    size_t filler = service->budget.limit - budget_used(&service->budget) - arena_bytes / 2;
    assert_true(budget_charge(&service->budget, filler));
    return filler;
}

TEST(an_inference_waits_for_the_memory_of_one_that_is_running) {
    start_cuber();
    size_t filler = crowd_memory();
    send_cube(2, 1);
    scheduler_dispatch(&service->scheduler);
    assert_int_equal(service->scheduler.batches, 1);
    assert_starts(outcome_of(2), "{y");
    assert_starts(outcome_of(1), "{y");
    budget_refund(&service->budget, filler);
}

TEST(it_does_not_wait_for_those_that_start_later) {
    start_cuber();
    size_t filler = service->budget.limit - budget_used(&service->budget) - MIB;
    assert_true(budget_charge(&service->budget, filler));
    send_token(0, 0, "");
    send_cube(1, 1);
    for (int round = 0; round < 3; round++) {
        assert_starts(outcome_of(0), "{y");
        send_token(0, 0, "");
        scheduler_dispatch(&service->scheduler);
    }
    sessions_collect(service);
    assert_true(session_is_idle(&peers[1].rpc.session));
    finish_background_work();
    assert_starts(outcome_of(1), "[overloaded");
    budget_refund(&service->budget, filler);
}

#define BATCH_TEST(name) cmocka_unit_test_setup_teardown(name, start_embedder, stepped_stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        BATCH_TEST(waiting_requests_merge_up_to_max_batch_and_keep_their_bits),
        BATCH_TEST(a_lone_request_starts_at_once),
        BATCH_TEST(members_may_have_several_samples_but_no_other_length),
        BATCH_TEST(a_profiled_request_runs_alone),
        BATCH_TEST(a_member_that_fails_spoils_no_other),
        BATCH_TEST(a_member_that_is_cancelled_or_times_out_leaves_its_batch_at_once),
        BATCH_TEST(a_batch_that_all_have_left_gives_its_memory_back),
        BATCH_TEST(requests_that_have_started_finish_on_the_model_that_was_replaced),
        STEPPED_TEST(a_short_inference_is_answered_while_long_ones_fill_their_slots),
        STEPPED_TEST(a_connection_with_many_requests_does_not_hold_up_one_with_few),
        STEPPED_TEST(an_inference_waits_for_the_memory_of_one_that_is_running),
        STEPPED_TEST(it_does_not_wait_for_those_that_start_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
