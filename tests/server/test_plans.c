/* The plan cache, and the models' share of the memory budget. */
#include "server/base/units.h"
#include "tests/server/stepped.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DRY_INFER "infer [{model %s inputs {x {dtype float32 shape [%d 2]}}} {dry_run true}]"

/* It holds about 1 MiB. */
#define HEAVY "input x float32[batch:1, 2]; const w float32[2, 131072]; y = MatMul(x, w); output y"

static void plan_for(const char *name, int rows) {
    assert_starts(peer_call(peers, DRY_INFER, name, rows), "{y");
}

TEST(clients_share_one_plan_for_each_shape_wherever_their_tensors_lie) {
    stepped_start(64 * MIB);
    peer_load(peers, "m", NEGATOR, "");
    peer_call(peers, "put [{name public/x tensor " ROW "}]");
    peer_send(&peers[0], "[0 1 infer [{model m inputs {x " ROW "}}]]");
    peer_send(&peers[1], "[0 1 infer [{model m inputs {x public/x}}]]");
    assert_int_equal(service->plans.pending_count, 1);
    for (int i = 0; i < 2; i++) {
        step_until_idle(&peers[i]);
        assert_string_equal(raw_outcome(&peers[i].inbox, 1), "{y " NEGATED_ROW "}");
    }
    assert_int_equal(service->plans.with_models.count, 1);
    plan_for("m", 2);
    assert_int_equal(service->plans.with_models.count, 2);
    assert_starts(peer_call(peers, "infer [{model m inputs {x " TINY "}}]"), "[invalid_argument");
    assert_int_equal(service->plans.with_models.count, 2);
    peer_call(peers, "unload [{name m}]");
    assert_int_equal(service->plans.with_models.count, 0);
}

/* The last job of each has no steps, and stores two tensors of one shape. */
TEST(dynamic_runs_that_differ_only_in_their_result_share_no_plan) {
    static const char run[] = "[0 1 run [{steps [{op unique args {x v} store %s} "
                              "{op unique args {x v} store %s}]} {stream true}]]";
    stepped_start(64 * MIB);
    peer_call(peers, "put [{name v tensor {dtype int64 shape [1] data <0700000000000000>}}]");
    const char *const stores[][2] = {{"a", "b"}, {"nil", "[a b]"}};
    for (size_t i = 0; i < LENGTH_OF(stores); i++) {
        peer_send(peers, run, stores[i][0], stores[i][1]);
        step_until_idle(peers);
        raw_expect(&peers->inbox, "[2 begin [1 ");
        raw_expect(&peers->inbox, "[2 chunk [1 0 <0700000000000000>]]");
        raw_expect(&peers->inbox, "[1 1 nil ");
    }
}

TEST(a_request_may_be_cancelled_while_it_is_planned) {
    stepped_start(64 * MIB);
    peer_load(peers, "m", NEGATOR, "");
    peer_send(peers, "[0 1 infer [{model m inputs {x " ROW "}}]]");
    peer_send(peers, "[0 2 cancel [{id 1}]]");
    raw_expect(&peers->inbox, "[1 2 nil true]");
    raw_expect(&peers->inbox, "[1 1 [cancelled");
    peer_send(peers, "[0 3 unload [{name m}]]");
    raw_expect(&peers->inbox, "[1 3 nil nil]");
    finish_background_work();
    assert_int_equal(budget_used(&service->budget), 0);
}

TEST(a_request_that_is_being_planned_keeps_its_model) {
    stepped_start(64 * MIB);
    peer_load(peers, "m", NEGATOR, "");
    peer_send(&peers[0], "[0 1 infer [{model m inputs {x " ROW "}}]]");
    peer_send(&peers[1], "[0 1 unload [{name m}]]");
    step_until_idle(peers);
    assert_string_equal(raw_outcome(&peers->inbox, 1), "{y " NEGATED_ROW "}");
    assert_int_equal(service->plans.with_models.count, 0);
}

TEST(plans_without_a_model_are_bounded) {
    stepped_start(64 * MIB);
    enum { SHAPES = 3000 };
    for (int length = 1; length <= SHAPES; length++)
        assert_starts(
            peer_call(peers, "relu [{x {dtype float32 shape [%d]}} {dry_run true}]", length),
            "{dtype");
    assert_in_range(service->plans.plain.count, 100, SHAPES - 1);
    assert_in_range(service->plans.plain.bytes, 2 * MIB, 4 * MIB);
    assert_int_equal(budget_used(&service->budget), 0);
}

/* Loads a model of so many steps that each of its plans is large, and returns the size of one. */
static size_t load_long_model(void) {
    enum { NODES = 500 };
    char *script;
    size_t length;
    FILE *text = open_memstream(&script, &length);
    fputs("input x float32[batch:1, 2]; h0 = Neg(x);", text);
    for (int i = 0; i < NODES; i++)
        fprintf(text, "h%d = Softmax(h%d);", i + 1, i);
    fprintf(text, "y = Neg(h%d); output y", NODES);
    fclose(text);
    assert_starts(peer_load(peers, "m", script, ""), "{inputs");
    free(script);
    plan_for("m", 1);
    return service->plans.with_models.bytes;
}

TEST(plans_with_a_model_are_bounded_and_the_least_recently_used_go_first) {
    stepped_start(1024 * MIB);
    load_long_model();
    int rows = 1;
    for (size_t count = 0; service->plans.with_models.count > count;) {
        count = service->plans.with_models.count;
        plan_for("m", ++rows);
        plan_for("m", 1000 + rows);
        plan_for("m", rows);
        plan_for("m", 1);
    }
    assert_in_range(service->plans.with_models.bytes, 24 * MIB, 32 * MIB);
    size_t used_once = service->plans.used_once.count;
    plan_for("m", 1);
    plan_for("m", rows);
    assert_int_equal(service->plans.used_once.count, used_once);
    plan_for("m", 2);
    assert_int_equal(service->plans.used_once.count, used_once + 1);
}

TEST(a_new_length_is_planned_at_once_and_pushes_out_no_plan_in_use) {
    stepped_start(64 * MIB);
    peer_load(peers, "m", NEGATOR, "");
    plan_for("m", 3);
    for (int rows = 4; rows < 100; rows++) {
        peer_send(peers, "[0 1 " DRY_INFER "]", "m", rows);
        assert_int_equal(service->plans.pending_count, 0);
        assert_starts(raw_outcome(&peers->inbox, 1), "{y");
        plan_for("m", rows); /* as the call that follows a dry run */
    }
    assert_int_equal(service->plans.with_models.count, 1);
    assert_in_range(service->plans.used_once.count, 1, 8);
}

TEST(planning_ends_with_its_last_request) {
    stepped_start(64 * MIB);
    peer_load(peers, "m", NEGATOR, "");
    for (int i = 0; i < PEERS; i++)
        peer_send(&peers[i], "[0 1 " DRY_INFER "]", "m", 1 + i / 2);
    assert_int_equal(service->plans.pending_count, PEERS / 2);
    for (int i = 1; i < PEERS; i++)
        peer_send(&peers[i], "[0 2 cancel [{id 1}]]");
    assert_int_equal(service->plans.pending_count, 1);
    step_until_idle(peers);
    assert_starts(raw_outcome(&peers->inbox, 1), "{y");
}

TEST(a_model_has_one_plan_under_way_and_another_does_not_wait_for_it) {
    stepped_start(64 * MIB);
    peer_load(peers, "a", NEGATOR, "");
    peer_load(peers, "b", NEGATOR, "");
    for (int i = 0; i < PEERS; i++)
        peer_send(&peers[i], "[0 1 " DRY_INFER "]", i < PEERS - 1 ? "a" : "b", 1 + i);
    size_t under_way = 0;
    LIST_EACH (link, &service->plans.with_models.plans)
        under_way += CONTAINER_OF(link, struct cached_plan, age_link)->has_thread;
    assert_int_equal(under_way, 2);
    finish_background_work();
}

/* Its weights have 4 MiB, and Winograd's for a large picture four times that. */
#define CONVOLUTION                                                        \
    "input x float32[1, 336, h:1, w:1]; const f float32[336, 336, 3, 3]; " \
    "s = Sin(f); y = Conv(x, s) pads=[1, 1, 1, 1]; output y"
#define DRY_CONVOLUTION \
    "infer [{model m inputs {x {dtype float32 shape [1 336 28 28]}}} {dry_run true}]"

TEST(transformed_weights_go_with_their_last_plan) {
    stepped_start(64 * MIB);
    assert_starts(peer_load(peers, "m", CONVOLUTION, ""), "{inputs");
    size_t before = budget_used(&service->budget);
    assert_starts(peer_call(peers, DRY_CONVOLUTION), "{y");
    assert_true(budget_used(&service->budget) > before + 8 * MIB);
    assert_true(budget_make_room(&service->budget, service->budget.limit - before));
}

TEST(a_plan_that_can_never_fit_is_too_large) {
    stepped_start(20 * MIB);
    assert_starts(peer_load(peers, "m", CONVOLUTION, ""), "{inputs");
    assert_starts(peer_call(peers, DRY_CONVOLUTION), "[too_large");
}

TEST(idle_plans_give_way_when_memory_is_needed) {
    stepped_start(64 * MIB);
    size_t plan_bytes = load_long_model();
    plan_for("m", 2);
    size_t filler = service->budget.limit - budget_used(&service->budget) + plan_bytes / 2;
    assert_true(budget_charge(&service->budget, filler));
    assert_int_equal(service->plans.with_models.count, 1);
    assert_true(budget_charge(&service->budget, plan_bytes));
    assert_int_equal(service->plans.with_models.count, 0);
    assert_starts(peer_call(peers, DRY_INFER, "m", 3), "[overloaded");
    budget_refund(&service->budget, filler + plan_bytes);
    plan_for("m", 3);
}

static void store_heavy_file(size_t max_memory) {
    stepped_start(max_memory);
    assert_starts(peer_call(peers, "put [{name public/f tensor %s}]", model_tensor(HEAVY)), "{");
}

static const char *load_heavy(int number, const char *more) {
    return peer_call(peers, "load [{name m%d model public/f %s}]", number, more);
}

static void fill_with_models(void) {
    int count = 0;
    while (*load_heavy(count, "") == '{')
        count++;
    assert_in_range(count, 2, 15);
    assert_starts(load_heavy(count, ""), "[overloaded");
}

TEST(an_evictable_model_goes_when_it_is_the_least_recently_used) {
    store_heavy_file(16 * MIB);
    load_heavy(0, "");
    for (int i = 1; i < 20; i++) {
        assert_starts(load_heavy(i, "evictable true"), "{inputs");
        plan_for("m1", 1);
    }
    const char *models = peer_call(peers, "models []");
    assert_contains(models, "m0 {");
    assert_contains(models, "m1 {");
    assert_contains(models, "m19 {");
    assert_null(strstr(models, "m2 {"));
}

TEST(a_request_that_is_refused_evicts_no_model) {
    store_heavy_file(16 * MIB);
    load_heavy(0, "evictable true");
    assert_starts(peer_call(peers, "init_uniform [{shape [2000000]} {store fits}]"), "{dtype");
    assert_starts(peer_call(peers, "init_uniform [{shape [2000000]} {store more}]"), "[overloaded");
    assert_int_equal(service->registry.names.count, 1);
}

TEST(an_evictable_model_goes_after_ten_idle_minutes) {
    store_heavy_file(16 * MIB);
    for (int i = 0; i < 3; i++)
        load_heavy(i, i > 0 ? "evictable true" : "");
    LIST_EACH (link, &service->registry.models)
        CONTAINER_OF(link, struct loaded_model, link)->used_ms -= UINT64_C(10) * 60 * 1000;
    plan_for("m1", 1);
    registry_expire(&service->registry);
    finish_background_work();
    const char *models = peer_call(peers, "models []");
    assert_contains(models, "m0 {");
    assert_contains(models, "m1 {");
    assert_null(strstr(models, "m2 {"));
}

TEST(loads_run_side_by_side_while_there_is_room) {
    store_heavy_file(64 * MIB);
    for (int i = 0; i < 4; i++) {
        peer_send(&peers[i], "[0 1 load [{name m%d model public/f}]]", i);
        session_advance(&peers[i].rpc.session, UINT64_MAX);
    }
    assert_int_equal(service->load_count, 4);
    finish_background_work();
}

TEST(a_load_gets_the_memory_of_an_unload_before_it) {
    store_heavy_file(16 * MIB);
    fill_with_models();
    peer_send(peers, "[0 1 unload [{name m0}]]");
    peer_send(peers, "[0 2 load [{name m0 model public/f}]]");
    session_advance(&peers->rpc.session, UINT64_MAX);
    assert_int_equal(service->load_count, 0);
    step_until_idle(peers);
    raw_expect(&peers->inbox, "[1 1 nil nil]");
    raw_expect(&peers->inbox, "[1 2 nil {inputs");
}

TEST(a_model_that_can_never_fit_is_too_large) {
    stepped_start(3 * MIB / 2);
    assert_starts(peer_load(peers, "m", HEAVY, ""), "[too_large");
    assert_int_equal(budget_used(&service->budget), 0);
}

TEST(workers_that_start_together_load_one_copy) {
    store_heavy_file(64 * MIB);
    for (int i = 0; i < PEERS; i++) {
        peer_send(&peers[i], "[0 1 load [{name m model public/f replace false max_batch %d}]]",
                  i + 2);
        session_advance(&peers[i].rpc.session, UINT64_MAX);
    }
    assert_int_equal(service->load_count, 1);
    finish_background_work();
    for (int i = 0; i < PEERS; i++)
        assert_contains(raw_outcome(&peers[i].inbox, 1), "max_batch 2 ");
}

/* Whichever of the two ends first, the one that replaces is the one that stays. */
TEST(a_load_that_must_not_replace_yields_to_one_that_ends_before_it) {
    store_heavy_file(64 * MIB);
    peer_send(&peers[0], "[0 1 load [{name m model public/f replace false}]]");
    peer_send(&peers[1], "[0 1 load [{name m model %s}]]", model_tensor(NEGATOR));
    finish_background_work();
    assert_string_equal(peer_call(&peers[2], "infer [{model m inputs {x " ROW "}}]"),
                        "{y " NEGATED_ROW "}");
}

TEST(a_load_that_is_cancelled_changes_nothing) {
    store_heavy_file(64 * MIB);
    size_t before = budget_used(&service->budget);
    peer_send(peers, "[0 1 load [{name m model public/f}]]");
    session_advance(&peers->rpc.session, UINT64_MAX);
    assert_int_equal(service->load_count, 1);
    peer_send(peers, "[0 2 cancel [{id 1}]]");
    finish_background_work();
    raw_expect(&peers->inbox, "[1 2 nil true]");
    raw_expect(&peers->inbox, "[1 1 [cancelled");
    assert_int_equal(service->registry.names.count, 0);
    assert_int_equal(budget_used(&service->budget), before);
}

TEST(a_message_that_another_connection_has_sent_still_needs_auth_and_its_own_names) {
    stepped_start(64 * MIB);
    peer_call(&peers[0], "put [{name mine tensor " TINY "}]");
    assert_string_equal(peer_call(&peers[0], "pad [{x mine pads [0 1]}]"), PADDED_TINY);
    assert_starts(peer_call(&peers[1], "pad [{x mine pads [0 1]}]"), "[not_found");
    assert_string_equal(peer_call(&peers[0], "pad [" PAD_TINY "]"), PADDED_TINY);
    peers[1].rpc.authenticated = false;
    assert_starts(peer_call(&peers[1], "pad [" PAD_TINY "]"), "[unauthenticated");
}

/* Each has a program of its own, which takes many times the room of its message. */
TEST(the_programs_of_waiting_requests_count_towards_the_budget) {
    enum { REQUESTS = 1000 };
    stepped_start(2 * MIB);
    peer_load(peers, "m", NEGATOR, "");
    peer_send(peers, "[0 0 infer [{model m inputs {x " ROW "}}]]");
    for (int id = 1; id <= REQUESTS; id++)
        peer_send(peers, "[0 %d pad [{x " TINY " pads %d} {dry_run true}]]", id, id);
    assert_in_range(service->counters.in_flight, 100, 2 * MIB / (4 * KIB));
    assert_contains(raw_receive(&peers->inbox), "[overloaded");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STEPPED_TEST(clients_share_one_plan_for_each_shape_wherever_their_tensors_lie),
        STEPPED_TEST(dynamic_runs_that_differ_only_in_their_result_share_no_plan),
        STEPPED_TEST(a_request_may_be_cancelled_while_it_is_planned),
        STEPPED_TEST(a_request_that_is_being_planned_keeps_its_model),
        STEPPED_TEST(plans_without_a_model_are_bounded),
        STEPPED_TEST(plans_with_a_model_are_bounded_and_the_least_recently_used_go_first),
        STEPPED_TEST(a_new_length_is_planned_at_once_and_pushes_out_no_plan_in_use),
        STEPPED_TEST(planning_ends_with_its_last_request),
        STEPPED_TEST(a_model_has_one_plan_under_way_and_another_does_not_wait_for_it),
        STEPPED_TEST(transformed_weights_go_with_their_last_plan),
        STEPPED_TEST(a_plan_that_can_never_fit_is_too_large),
        STEPPED_TEST(a_request_that_is_refused_evicts_no_model),
        STEPPED_TEST(an_evictable_model_goes_after_ten_idle_minutes),
        STEPPED_TEST(loads_run_side_by_side_while_there_is_room),
        STEPPED_TEST(idle_plans_give_way_when_memory_is_needed),
        STEPPED_TEST(an_evictable_model_goes_when_it_is_the_least_recently_used),
        STEPPED_TEST(a_load_gets_the_memory_of_an_unload_before_it),
        STEPPED_TEST(a_model_that_can_never_fit_is_too_large),
        STEPPED_TEST(workers_that_start_together_load_one_copy),
        STEPPED_TEST(a_load_that_must_not_replace_yields_to_one_that_ends_before_it),
        STEPPED_TEST(a_load_that_is_cancelled_changes_nothing),
        STEPPED_TEST(a_message_that_another_connection_has_sent_still_needs_auth_and_its_own_names),
        STEPPED_TEST(the_programs_of_waiting_requests_count_towards_the_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
