/* Where tensors live: under names, in shared memory and in streams. */
#include "tests/server/raw.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SHARED_TINY "{dtype uint8 shape [1 2] region 1 offset 0}"
#define SCALAR_ONE "{dtype float32 shape [1] data <0000803f>}"

static void only_public_names_are_shared_and_outlive_their_connection(void **state) {
    raw *loader = raw_open(&common_daemon);
    assert_starts(raw_call(loader, "put [{name own tensor " MEBIBYTE "}]"), "{dtype");
    assert_starts(raw_call(loader, "put [{name public/w tensor " TINY "}]"), "{dtype");
    assert_string_equal(raw_call(loader, "get [{name own}]"), MEBIBYTE);
    assert_starts(raw_call(*state, "get [{name own}]"), "[not_found");
    assert_string_equal(raw_call(*state, "list []"), "{public/w {dtype uint8 shape [1 2]}}");
    raw_close(loader);
    raw_await_stat(*state, "stored_bytes", 2);
    assert_starts(raw_call(*state, "get [{name public/w} {store copy}]"), "{dtype");
    assert_string_equal(raw_call(*state, "drop [{name public/w}]"), "nil");
    assert_starts(raw_call(*state, "drop [{name public/w}]"), "[not_found");
    assert_string_equal(raw_call(*state, "get [{name copy}]"), TINY);
}

static void pipelined_updates_happen_one_after_another(void **state) {
    raw_send(*state, "[0 0 init_uniform [{shape [500 500] stdv 0} {store sum}]]");
    for (int id = 1; id <= 16; id++)
        raw_send(*state, "[0 %d bias_add [{x sum bias " SCALAR_ONE "} {store sum}]]", id);
    raw_send(*state, "[0 17 max_pool [{x sum}]] [0 18 drop [{name sum}]] [0 19 get [{name sum}]]");
    for (int id = 0; id <= 16; id++)
        raw_expect(*state, "[1 %d nil", id);
    int right = 0;
    for (int i = 0; i < 3; i++) {
        const char *next = raw_receive(*state);
        right += strcmp(next, "[1 17 nil {dtype float32 shape [1 1] data <00008041>}]") == 0 ||
                 strcmp(next, "[1 18 nil nil]") == 0 || strstr(next, "[1 19 [not_found");
    }
    assert_int_equal(right, 3);
}

static void a_run_stores_all_or_nothing(void **state) {
    for (int rows = 1; rows <= 100000; rows += 99999) {
        const char *answer = raw_call(
            *state,
            "run [{steps [{op init_uniform args {shape [%d 2]} as scores store a} "
            "{op cross_entropy args {x scores labels {dtype int64 shape [%d] data #%d}}}]}]",
            rows, rows, 8 * rows);
        assert_starts(answer, "[invalid_argument 'step 1");
        assert_string_equal(raw_call(*state, "list []"), "{}");
    }
    assert_starts(raw_call(*state, "run [{steps [{op pad args " PAD_TINY " store a}]} {store b}]"),
                  "{dtype");
    assert_string_equal(raw_call(*state, "get [{name a}]"), PADDED_TINY);
    assert_string_equal(raw_call(*state, "run [{steps [{op pad args {x b pads [0 -1]} store a}]}]"),
                        TINY);
}

static void a_weight_that_is_used_again_keeps_its_packed_form(void **state) {
    const char *convolve = "run [{steps [{op init_uniform args {shape [2 32 32 32]} as x} "
                           "{op conv args {x x weight w} as y} {op reshape args {x y shape [1 -1]} "
                           "as z} {op avg_pool args {x z}}]}]";
    raw_await_stat(*state, "connections", 1);
    uint64_t empty = raw_stat(*state, "memory_used");
    raw_call(*state, "init_uniform [{shape [32 32 3 3]} {store w}]");
    char *first = strdup(raw_call(*state, "%s", convolve));
    assert_starts(first, "{dtype");
    uint64_t plain = raw_stat(*state, "memory_used");
    for (int i = 0; i < 3; i++)
        assert_string_equal(raw_call(*state, "%s", convolve), first);
    assert_true(raw_stat(*state, "memory_used") > plain);
    raw_call(*state, "init_uniform [{shape [32 32 3 3] seed 1} {store w}]");
    assert_string_not_equal(raw_call(*state, "%s", convolve), first);
    raw_call(*state, "drop [{name w}]");
    assert_int_equal(raw_stat(*state, "memory_used"), empty);
    free(first);
}

static void a_stream_has_every_byte_in_order(void **state) {
    enum { WIDTH = 6000002 };
    raw_send(*state, "[0 1 pad [{x " TINY " pads [0 3000000] mode circular} {stream true}]]");
    raw_expect(*state, "[2 begin [1 {dtype uint8 shape [1 %d]}]]", WIDTH);
    size_t offset = 0, chunks = 0, wrong = 0;
    for (; offset < WIDTH; chunks++) {
        raw_expect(*state, "[2 chunk [1 %zu ", offset);
        msgpack_object_bin bytes =
            ((raw *)*state)->last.data.via.array.ptr[2].via.array.ptr[2].via.bin;
        for (size_t i = 0; i < bytes.size; i++, offset++)
            wrong += bytes.ptr[i] != (offset % 2 ? 2 : 1);
    }
    assert_true(wrong == 0 && chunks > 2);
    raw_expect(*state, "[1 1 nil {dtype uint8 shape [1 %d]}]", WIDTH);
}

static int make_memfd(off_t size, int seals) {
    int file = memfd_create("region", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(file, size) | fcntl(file, F_ADD_SEALS, seals), 0);
    return file;
}

/* Closes the file. */
static void attach(raw *client, int file, const char *expected) {
    raw_send_descriptor(client, "[0 1 attach []]", file);
    raw_expect(client, "[1 1 %s", expected);
    close(file);
}

static void shared_memory_is_read_and_written_within_its_bounds(void **state) {
    int file = make_memfd(8, F_SEAL_SHRINK);
    char bytes[8] = {1, 2, 9, 9, 9, 9, 9, 9};
    assert_int_equal(pwrite(file, bytes, 8, 0), 8);
    attach(*state, dup(file), "nil {region 1 size 8}");
    attach(*state, dup(file), "nil {region 2 size 8}");
#define PAD_SHARED "pad [{x " SHARED_TINY " pads [0 1]} {out {region %d offset %d}}]"
    assert_string_equal(raw_call(*state, PAD_SHARED, 1, 3),
                        "{dtype uint8 shape [1 4] region 1 offset 3}");
    assert_int_equal(pread(file, bytes, 8, 0), 8);
    assert_memory_equal(bytes, "\1\2\t\0\1\2\0\t", 8);
    assert_contains(raw_call(*state, PAD_SHARED, 1, 5), "do not fit");
#define PAD_INTO "pad [" PAD_TINY " {out {region 1 offset 3 size %d}}]"
    assert_starts(raw_call(*state, PAD_INTO, 4), "{dtype");
    assert_starts(raw_call(*state, PAD_INTO, 3), "[invalid_argument 'out");
    assert_contains(raw_call(*state, PAD_SHARED, 1, 1), "overlap");
    assert_contains(raw_call(*state, PAD_SHARED, 2, 1), "overlap");
    assert_starts(raw_call(*state, PAD_SHARED, 3, 4), "[not_found");
    assert_contains(raw_call(*state, "relu [{x {dtype float32 shape [] region 1 offset 2}}]"),
                    "multiple of 4");
    close(file);
}

static void detach_waits_for_the_requests_before_it(void **state) {
    attach(*state, make_memfd(1 << 24, F_SEAL_SHRINK), "nil {region 1");
    raw_send(*state, "[0 1 max_pool [{x {dtype uint8 shape [4096 4096] region 1 offset 0}}]]"
                     "[0 2 detach [{region 1}]] [0 3 detach [{region 1}]]");
    raw_expect(*state, "[1 1 nil {dtype uint8 shape [1 1] data <00>}]");
    raw_expect(*state, "[1 2 nil nil]");
    raw_expect(*state, "[1 3 [not_found");
    attach(*state, make_memfd(1, F_SEAL_SHRINK), "nil {region 2");
}

static void only_so_many_sealed_memfds_attach(void **state) {
    assert_starts(raw_call(*state, "attach []"), "[invalid_argument");
    attach(*state, open("/dev/null", O_RDWR), "[invalid_argument");
    attach(*state, make_memfd(8, 0), "[invalid_argument");
    attach(*state, make_memfd(0, F_SEAL_SHRINK), "[invalid_argument");
    attach(*state, make_memfd(8, F_SEAL_SHRINK | F_SEAL_WRITE), "[invalid_argument");
    attach(*state, make_memfd((off_t)1 << 50, F_SEAL_SHRINK), "[too_large");
    for (int i = 0; i <= 64; i++)
        attach(*state, make_memfd(8, F_SEAL_SHRINK), i < 64 ? "nil" : "[overloaded");
    for (int i = 0; i <= 64; i++)
        raw_send_descriptor(*state, "[2 stray []]", STDERR_FILENO);
    raw_expect(*state, "[2 fatal [protocol");
}

static void regions_as_large_as_the_ram_deny_only_their_own_connection(void **state) {
    raw *other = raw_open(&common_daemon);
    attach(*state, make_memfd(sysconf(_SC_PHYS_PAGES) * getpagesize(), F_SEAL_SHRINK), "nil");
    attach(*state, make_memfd(8, F_SEAL_SHRINK), "[overloaded");
    attach(other, make_memfd(1 << 20, F_SEAL_SHRINK), "nil");
    raw_close(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CLIENT_TEST(only_public_names_are_shared_and_outlive_their_connection),
        CLIENT_TEST(pipelined_updates_happen_one_after_another),
        CLIENT_TEST(a_run_stores_all_or_nothing),
        CLIENT_TEST(a_weight_that_is_used_again_keeps_its_packed_form),
        CLIENT_TEST(a_stream_has_every_byte_in_order),
        CLIENT_TEST(shared_memory_is_read_and_written_within_its_bounds),
        CLIENT_TEST(detach_waits_for_the_requests_before_it),
        CLIENT_TEST(only_so_many_sealed_memfds_attach),
        CLIENT_TEST(regions_as_large_as_the_ram_deny_only_their_own_connection),
    };
    return cmocka_run_group_tests(tests, start_common_daemon, stop_common_daemon);
}
