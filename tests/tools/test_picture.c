#include "client/tools/file.h"
#include "client/tools/input.h"
#include "client/tools/picture.h"
#include "tests/tools/shell.h"

#include <stdlib.h>
#include <string.h>

/* As pictures/make.py has them: each plane is the first plus its index. */
static uint8_t planes[4][6] = {{0, 50, 100, 150, 200, 250},
                               {1, 51, 101, 151, 201, 251},
                               {2, 52, 102, 152, 202, 252},
                               {3, 53, 103, 153, 203, 253}};

static void assert_planes(const char *path, int channels, void *wanted) {
    assert_file_holds(path, &(td_tensor){TD_UINT8, 3, {channels, 2, 3}, wanted});
}

TEST(every_kind_of_png_gives_its_colours) {
    assert_planes(PICTURES "grey.png", 1, planes);
    assert_planes(PICTURES "grey_16.png", 1, planes);
    assert_planes(PICTURES "grey_alpha.png", 2, planes);
    assert_planes(PICTURES "palette.png", 3, planes);
    assert_planes(PICTURES "palette_alpha.png", 4, planes);
    assert_planes(PICTURES "rgba.png", 4, planes);
    assert_planes(PICTURES "one_bit.png", 1, (uint8_t[]){0, 0, 0, 255, 255, 255});
    assert_planes(PICTURES "grey_keyed.png", 2,
                  (uint8_t[]){0, 50, 100, 150, 200, 250, 255, 0, 255, 255, 255, 255});
}

TEST(every_orientation_is_turned_upright) {
    for (int turn = 1; turn <= 8; turn++) {
        char path[sizeof PICTURES + 32];
        snprintf(path, sizeof path, PICTURES "turned_%d.png", turn);
        assert_planes(path, 1, planes);
    }
    uint8_t blocks[16][24];
    for (int i = 0; i < 16 * 24; i++)
        blocks[i / 24][i % 24] = planes[0][i / 24 / 8 * 3 + i % 24 / 8];
    assert_file_holds(PICTURES "phone.jpg", &(td_tensor){TD_UINT8, 3, {1, 16, 24}, blocks});
}

static void assert_orange(const char *path) {
    td_tensor found;
    td_error error;
    assert_true(input_load(path, 0, &found, &error));
    assert_string_equal(td_shape_phrase(&found).string, "[3, 2, 3]");
    for (int i = 0; i < 18; i++)
        assert_in_range(((uint8_t *)found.data)[i], (200 >> i / 6) - 2, (200 >> i / 6) + 2);
    free(found.data);
}

TEST(progressive_and_cmyk_jpegs_give_rgb) {
    assert_orange(PICTURES "progressive.jpg");
    assert_orange(PICTURES "cmyk.jpg");
}

TEST(a_picture_cut_anywhere_is_refused) {
    static const char *const paths[] = {PICTURES "phone.jpg", PICTURES "progressive.jpg",
                                        PICTURES "turned_6.png"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct file file;
        td_error error;
        assert_true(file_read(paths[i], &file, &error));
        for (size_t size = 1; size < file.size; size++) {
            td_tensor tensor;
            bool narrowed;
            void *exact = memcpy(malloc(size), file.bytes, size);
            assert_false(picture_decode(exact, size, &tensor, &narrowed, &error));
            assert_contains(error.message, "cut off");
            free(exact);
        }
        free(file.bytes);
    }
}

TEST(a_damaged_picture_is_refused) {
    struct file file;
    td_error error;
    td_tensor tensor;
    bool narrowed;
    assert_true(file_read(PICTURES "grey.png", &file, &error));
    file.bytes[24] = 7; /* bits a sample */
    assert_false(picture_decode(file.bytes, file.size, &tensor, &narrowed, &error));
    assert_contains(error.message, "damaged");
    free(file.bytes);
}

static void encode(const td_tensor *tensor, picture_format format) {
    td_error error;
    FILE *file = fopen("written", "wb");
    assert_true(picture_encode(tensor, format, file, &error));
    fclose(file);
}

TEST(what_is_written_reads_back) {
    for (int channels = 1; channels <= 4; channels++) {
        encode(&(td_tensor){TD_UINT8, 4, {1, channels, 2, 3}, planes}, PICTURE_PNG);
        assert_planes("written", channels, planes);
    }
    encode(&(td_tensor){TD_UINT8, 2, {2, 3}, planes}, PICTURE_PNG);
    assert_planes("written", 1, planes);

    uint8_t orange[18];
    for (int i = 0; i < 18; i++)
        orange[i] = (uint8_t)(200 >> i / 6);
    encode(&(td_tensor){TD_UINT8, 3, {3, 2, 3}, orange}, PICTURE_JPEG);
    assert_orange("written");
}

TEST(a_tensor_that_is_no_picture_is_refused) {
    static const struct {
        td_tensor tensor;
        picture_format format;
        const char *cause;
    } cases[] = {
        {{TD_FLOAT32, 2, {2, 3}, NULL}, PICTURE_PNG, "float32"},
        {{TD_UINT8, 1, {6}, NULL}, PICTURE_PNG, "[6]"},
        {{TD_UINT8, 3, {5, 2, 3}, NULL}, PICTURE_PNG, "1 to 4 channels"},
        {{TD_UINT8, 4, {2, 3, 2, 3}, NULL}, PICTURE_PNG, "[2, 3, 2, 3]"},
        {{TD_UINT8, 2, {0, 3}, NULL}, PICTURE_PNG, "[0, 3]"},
        {{TD_UINT8, 3, {4, 2, 3}, NULL}, PICTURE_JPEG, "alpha"},
        {{TD_UINT8, 2, {1, 65536}, NULL}, PICTURE_JPEG, "too large"},
        {{TD_UINT8, 2, {65536, 65536}, NULL}, PICTURE_PNG, "too large"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        td_error error;
        assert_false(picture_encode(&cases[i].tensor, cases[i].format, NULL, &error));
        assert_contains(error.message, cases[i].cause);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_png_gives_its_colours),
        cmocka_unit_test(every_orientation_is_turned_upright),
        cmocka_unit_test(progressive_and_cmyk_jpegs_give_rgb),
        cmocka_unit_test(a_picture_cut_anywhere_is_refused),
        cmocka_unit_test(a_damaged_picture_is_refused),
        cmocka_unit_test(what_is_written_reads_back),
        cmocka_unit_test(a_tensor_that_is_no_picture_is_refused),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
