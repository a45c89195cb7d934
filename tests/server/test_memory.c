/* The budget, the table of names, and the packings that the budget reclaims. */
#include "server/base/disposal.h"
#include "server/base/units.h"
#include "server/memory/heap.h"
#include "server/memory/store.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

static char *double_up_to(size_t bytes) {
    char *block = memcpy(budget_take(&budget, 5), "kept", 5);
    while (block_capacity(block) < bytes)
        assert_non_null(
            block = block_grow_roomy(block, block_capacity(block), 2 * block_capacity(block)));
    assert_string_equal(block, "kept");
    return block;
}

TEST(a_growth_that_is_repeated_ends_in_the_same_block) {
    budget_init(&budget, 256 * MIB);
    char *first = double_up_to(40 * MIB);
    size_t capacity = block_capacity(first);
    block_release(first);
    char *second = double_up_to(40 * MIB);
    assert_ptr_equal(second, first);
    assert_true(budget.cached < capacity);
    block_release(second);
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

static int compare_addresses(const void *left, const void *right) {
    uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

/* Of the pages that these addresses lie on, those that are in memory. Addresses on one page must be
 * neighbours. It allocates nothing, which might land where pages have just been unmapped. */
static size_t resident_bytes(char *const *addresses, size_t count) {
    size_t page_bytes = (size_t)getpagesize(), bytes = 0;
    char *last_page = NULL;
    for (size_t i = 0; i < count; i++) {
        char *page = addresses[i] - (uintptr_t)addresses[i] % page_bytes;
        unsigned char is_resident;
        if (page != last_page && mincore(page, page_bytes, &is_resident) == 0)
            bytes += is_resident & 1 ? page_bytes : 0;
        last_page = page;
    }
    return bytes;
}

/* Each round fills the budget with blocks too large for the holes that the last one left. */
TEST(small_blocks_and_the_holes_between_them_stay_within_the_budget) {
    enum { MOST = 1 << 19 };
    static char *kept[MOST], *filled[MOST], *touched[MOST];
    size_t kept_count = 0, touched_count = 0;
    budget_init(&budget, 32 * MIB);
    for (size_t bytes = 200; bytes < 100 * KIB; bytes = 2 * bytes + 100) {
        size_t count = 0;
        while ((filled[count] = budget_take(&budget, bytes))) {
            for (size_t at = 0; at < bytes; at += 2 * KIB)
                *(touched[touched_count++] = filled[count] + at) = 1;
            count++;
        }
        qsort(touched, touched_count, sizeof *touched, compare_addresses);
        assert_in_range(resident_bytes(touched, touched_count), 24 * MIB, (32 + 4) * MIB);
        for (size_t i = 0; i < count; i++) {
            if (i % 20 == 0)
                kept[kept_count++] = filled[i];
            else
                block_release(filled[i]);
        }
    }
    for (size_t i = 0; i < kept_count; i++) {
        assert_int_equal(*kept[i], 1);
        block_release(kept[i]);
    }
    budget_destroy(&budget);
    assert_int_equal(resident_bytes(touched, touched_count), 0);
}

/* The blocks that stay keep malloc from shrinking its heap by itself. */
TEST(a_heap_gives_its_freed_pages_back) {
    enum { COUNT = 1000, BYTES = 64 * KIB, KEPT_EVERY = 50 };
    static char *blocks[COUNT], *middles[COUNT];
#ifdef __SANITIZE_ADDRESS__
    skip(); /* It has a malloc of its own. */
#endif
    struct heap heap;
    budget_init(&budget, 128 * MIB);
    heap_init(&heap, &budget, 0);
    for (size_t i = 0; i < COUNT; i++) {
        assert_non_null(blocks[i] = heap.allocator.take(&heap.allocator, BYTES));
        *(middles[i] = blocks[i] + BYTES / 2) = 1;
    }
    for (size_t i = 1; i <= COUNT; i++) {
        if (i % KEPT_EVERY)
            heap.allocator.release(&heap.allocator, blocks[i - 1], BYTES);
    }
    heaps_trim();
    while (disposal_is_busy())
        usleep(1000);
    assert_in_range(resident_bytes(middles, COUNT) / (size_t)getpagesize(), COUNT / KEPT_EVERY,
                    COUNT / 4);
    for (size_t i = KEPT_EVERY; i <= COUNT; i += KEPT_EVERY)
        heap.allocator.release(&heap.allocator, blocks[i - 1], BYTES);
    heap_destroy(&heap);
    budget_destroy(&budget);
}

static size_t depth_of(const struct name_entry *entry) {
    if (!entry)
        return 0;
    size_t left = depth_of(entry->left), right = depth_of(entry->right);
    return 1 + MAX(left, right);
}

TEST(a_table_of_names_stays_sorted_and_shallow) {
    enum { COUNT = 10000 };
    static struct name_entry entries[COUNT];
    static char texts[COUNT][12];
    struct name_table names = {0};
    for (int i = 0; i < COUNT; i++) {
        snprintf(texts[i], sizeof texts[i], "%04d", i);
        entries[i].text = td_text_of(texts[i]);
        names_insert(&names, &entries[i]);
    }
    assert_in_range(depth_of(names.root), 14, 60);
    for (int i = 1; i < COUNT; i += 2)
        names_remove(&names, &entries[i]);
    assert_int_equal(names.count, COUNT / 2);
    for (int i = 0; i < COUNT; i++) {
        int next = i + 2 - i % 2;
        assert_ptr_equal(names_find(&names, entries[i].text), i % 2 ? NULL : &entries[i]);
        assert_ptr_equal(names_first_after(&names, entries[i].text),
                         next < COUNT ? &entries[next] : NULL);
    }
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
        cmocka_unit_test(a_growth_that_is_repeated_ends_in_the_same_block),
        cmocka_unit_test(a_block_keeps_its_bytes_as_it_grows_to_fill_the_budget),
        cmocka_unit_test(small_blocks_and_the_holes_between_them_stay_within_the_budget),
        cmocka_unit_test(a_heap_gives_its_freed_pages_back),
        cmocka_unit_test(a_table_of_names_stays_sorted_and_shallow),
        cmocka_unit_test(packings_that_no_job_holds_are_reclaimed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
