/* The budget, and the packings that it reclaims. */
#include "server/base/units.h"
#include "server/memory/store.h"
#include "tests/testing.h"

#include <string.h>

static struct budget budget;

TEST(a_released_block_is_reused_until_it_has_sat_through_a_sweep) {
    budget_init(&budget, 16 * MIB);
    void *block = budget_take(&budget, 3 * MIB);
    block_release(block_retain(block));
    assert_int_equal(budget.cached, 0);
    block_release(block);
    budget_sweep(&budget);
    assert_ptr_equal(budget_take(&budget, 3 * MIB), block);
    block_release(block);
    budget_sweep(&budget);
    budget_sweep(&budget);
    assert_int_equal(budget_used(&budget) + budget.cached, 0);
}

TEST(the_cache_gives_way_and_only_an_overdraft_passes_the_limit) {
    budget_init(&budget, 16 * MIB);
    void *blocks[200];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        assert_non_null(blocks[i] = budget_take(&budget, 64 * KIB));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        block_release(blocks[i]);
    void *large = budget_take(&budget, 15 * MIB);
    assert_in_range(budget_used(&budget) + budget.cached, 15 * MIB, 16 * MIB);
    assert_null(budget_take(&budget, MIB));
    assert_null(budget_take(&budget, SIZE_MAX));
    void *extra = budget_overdraw(&budget, 2 * MIB);
    assert_true(extra && !budget_has_room(&budget, 0));
    block_release(extra);
    block_release(large);
    budget_destroy(&budget);
}

TEST(a_block_keeps_its_bytes_as_it_grows_to_fill_the_budget) {
    budget_init(&budget, 16 * MIB);
    char *block = memcpy(budget_take(&budget, 5), "kept", 5);
    for (size_t bytes = 15; bytes <= 15 * MIB; bytes *= 4) {
        assert_non_null(block = block_grow(block, 5, bytes));
        assert_true(block_capacity(block) >= bytes);
        assert_string_equal(block, "kept");
    }
    assert_null(block_grow(block, 5, 16 * MIB));
    block_release(block);
    budget_destroy(&budget);
}

static bool reclaim(void *store) {
    return store_reclaim(store);
}

TEST(packings_that_no_job_holds_are_reclaimed) {
    struct store all;
    budget_init(&budget, 16 * MIB);
    store_init(&all, &budget);
    budget.reclaim = reclaim;
    budget.reclaim_context = &all;
    struct stored_tensor *weight =
        stored_new(&all, td_text_of("w"), &(td_tensor){.dtype = TD_UINT8});
    struct packing *held = block_retain(packing_new(&all, weight, 1, 5 * MIB));
    assert_non_null(packing_new(&all, weight, 2, 5 * MIB));
    assert_null(packing_new(&all, weight, 3, 5 * MIB));
    assert_true(budget_make_room(&budget, 8 * MIB));
    assert_false(budget_make_room(&budget, 12 * MIB));
    assert_null(packing_find(&all, weight, 2));
    assert_ptr_equal(packing_find(&all, weight, 1), held);
    block_release(held);
    stored_release(weight);
    assert_int_equal(budget_used(&budget), 0);
    budget_destroy(&budget);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_released_block_is_reused_until_it_has_sat_through_a_sweep),
        cmocka_unit_test(the_cache_gives_way_and_only_an_overdraft_passes_the_limit),
        cmocka_unit_test(a_block_keeps_its_bytes_as_it_grows_to_fill_the_budget),
        cmocka_unit_test(packings_that_no_job_holds_are_reclaimed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
