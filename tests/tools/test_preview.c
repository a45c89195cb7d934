#include "client/tools/ctl/preview.h"
#include "tests/testing.h"

#include <stdlib.h>
#include <sys/param.h>

static void assert_prints(td_tensor tensor, size_t chunk_bytes, const char *wanted) {
    struct preview preview = {0};
    size_t bytes = td_tensor_bytes(&tensor), length;
    for (size_t at = 0; at < bytes; at += chunk_bytes)
        preview_collect(&preview, &tensor, at, (char *)tensor.data + at,
                        MIN(chunk_bytes, bytes - at));
    char *text;
    FILE *stream = open_memstream(&text, &length);
    preview_print(&preview, &tensor, stream);
    fclose(stream);
    assert_string_equal(text, wanted);
    free(text);
}

TEST(chunks_may_split_anywhere) {
    int64_t counting[28];
    for (int i = 0; i < 28; i++)
        counting[i] = -i;
    for (size_t chunk_bytes = 1; chunk_bytes <= sizeof counting; chunk_bytes++)
        assert_prints(
            (td_tensor){TD_INT64, 4, {2, 2, 1, 7}, counting}, chunk_bytes,
            "[0, 0, :, :]\n"
            "           0          -1          -2          -3          -4          -5  ...\n"
            "[0, 1, :, :]\n"
            "          -7          -8          -9         -10         -11         -12  ...\n"
            "[1, 0, :, :]\n"
            "         -14         -15         -16         -17         -18         -19  ...\n"
            "...\n");
}

TEST(every_rank_and_dtype_prints) {
    assert_prints((td_tensor){TD_FLOAT64, 0, {0}, &(double){0.25}}, 8, "        0.25\n");
    assert_prints((td_tensor){TD_FLOAT32, 1, {2}, (float[]){1e20F, -3}}, 8,
                  "       1e+20          -3\n");
    assert_prints((td_tensor){TD_UINT8, 2, {7, 1}, "\1\2\3\4\5\377\7"}, 8,
                  "    1\n    2\n    3\n    4\n    5\n  255\n  ...\n");
    assert_prints((td_tensor){TD_BOOL8, 1, {3}, "\0\1\7"}, 8, " false  true  true\n");
    assert_prints((td_tensor){TD_INT8, 1, {1}, "\200"}, 8, " -128\n");
    assert_prints((td_tensor){TD_INT16, 1, {1}, &(int16_t){-300}}, 8, "   -300\n");
    assert_prints((td_tensor){TD_UINT16, 1, {1}, &(uint16_t){65535}}, 8, "  65535\n");
    assert_prints((td_tensor){TD_INT32, 1, {1}, &(int32_t){INT32_MIN}}, 8, " -2147483648\n");
    assert_prints((td_tensor){TD_FLOAT16, 1, {4}, (uint16_t[]){0xbe00, 0x7bff, 1, 0xfc00}}, 8,
                  "        -1.5       65504  5.9605e-08        -inf\n");
    assert_prints((td_tensor){TD_UINT8, 2, {7, 0}, ""}, 8, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_may_split_anywhere),
        cmocka_unit_test(every_rank_and_dtype_prints),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
