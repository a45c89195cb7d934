#include "client/tools/file.h"

#include "client/tools/picture.h"
#include "tests/tools/shell.h"

#include <jpeglib.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

/* As samples/make.py has them: each plane is the first plus its index. */
static uint8_t planes[4][6] = {{0, 50, 100, 150, 200, 250},
                               {1, 51, 101, 151, 201, 251},
                               {2, 52, 102, 152, 202, 252},
                               {3, 53, 103, 153, 203, 253}};

static void assert_planes(const char *path, int channels, void *wanted) {
    assert_file_holds(path, &(td_tensor){TD_UINT8, 3, {channels, 2, 3}, wanted});
}

TEST(every_kind_of_png_gives_its_colours) {
    assert_planes(SAMPLES "grey.png", 1, planes);
    assert_planes(SAMPLES "grey_16.png", 1, planes);
    assert_planes(SAMPLES "grey_alpha.png", 2, planes);
    assert_planes(SAMPLES "palette.png", 3, planes);
    assert_planes(SAMPLES "palette_alpha.png", 4, planes);
    assert_planes(SAMPLES "rgba.png", 4, planes);
    assert_planes(SAMPLES "one_bit.png", 1, (uint8_t[]){0, 0, 0, 255, 255, 255});
    assert_planes(SAMPLES "grey_keyed.png", 2,
                  (uint8_t[]){0, 50, 100, 150, 200, 250, 255, 0, 255, 255, 255, 255});
}

TEST(every_orientation_is_turned_upright) {
    for (int turn = 1; turn <= 8; turn++) {
        char path[sizeof SAMPLES + 32];
        snprintf(path, sizeof path, SAMPLES "turned_%d.png", turn);
        assert_planes(path, 1, planes);
    }
    uint8_t blocks[16][24];
    for (int i = 0; i < 16 * 24; i++)
        blocks[i / 24][i % 24] = planes[0][i / 24 / 8 * 3 + i % 24 / 8];
    assert_file_holds(SAMPLES "phone.jpg", &(td_tensor){TD_UINT8, 3, {1, 16, 24}, blocks});
}

static void assert_orange(const char *path) {
    td_tensor found;
    td_error error;
    assert_true(load_tensor(path, &found, &error));
    assert_string_equal(td_shape_phrase(&found).string, "[3, 2, 3]");
    for (int i = 0; i < 18; i++)
        assert_in_range(((uint8_t *)found.data)[i], (200 >> i / 6) - 2, (200 >> i / 6) + 2);
    free(found.data);
}

TEST(progressive_and_cmyk_jpegs_give_rgb) {
    assert_orange(SAMPLES "progressive.jpg");
    assert_orange(SAMPLES "cmyk.jpg");
}

TEST(a_picture_cut_anywhere_is_refused) {
    static const char *const paths[] = {SAMPLES "phone.jpg", SAMPLES "progressive.jpg",
                                        SAMPLES "turned_6.png"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct file file;
        td_error error;
        assert_true(file_read(paths[i], &file, &error));
        for (size_t size = 1; size < file.size; size++) {
            td_tensor tensor;

            void *exact = memcpy(malloc(size), file.bytes, size);
            assert_false(
                picture_decode(exact, size, i == 2 ? PICTURE_PNG : PICTURE_JPEG, &tensor, &error));
            assert_contains(error.message, "cut off");
            free(exact);
        }
        free(file.bytes);
    }
}

enum { HEIGHT = 16, WIDTH = 32, EDGE = 30 };

/* Red, with two blue columns at the right edge. */
static uint8_t flag_sample(int column, int channel) {
    return channel == (column < EDGE ? 0 : 2) ? 200 : 30;
}

typedef struct {
    bool subsampled, arithmetic, restarts, cmyk, separate_scans;
} jpeg_options;

static struct file make_jpeg(jpeg_options options) {
    static const jpeg_scan_info scans[] = {{1, {0}, 0, 63}, {1, {1}, 0, 63}, {1, {2}, 0, 63}};
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct encoder = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL, row[WIDTH * 4];
    unsigned long size = 0;
    jpeg_create_compress(&encoder);
    jpeg_mem_dest(&encoder, &bytes, &size);
    int channels = encoder.input_components = options.cmyk ? 4 : 3;
    encoder.image_width = WIDTH;
    encoder.image_height = HEIGHT;
    encoder.in_color_space = options.cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_set_defaults(&encoder);
    jpeg_set_quality(&encoder, 100, TRUE);
    encoder.comp_info[0].h_samp_factor = options.subsampled ? 2 : 1;
    encoder.comp_info[0].v_samp_factor = 1;
    encoder.arith_code = options.arithmetic;
    encoder.restart_interval = options.restarts;
    encoder.write_Adobe_marker = FALSE;
    encoder.scan_info = options.separate_scans ? scans : NULL;
    encoder.num_scans = options.separate_scans ? COUNT_OF(scans) : 0;
    for (int i = 0; i < WIDTH * channels; i++)
        row[i] = i % channels == 3 ? 255 : flag_sample(i / channels, i % channels);
    jpeg_start_compress(&encoder, TRUE);
    while (encoder.next_scanline < HEIGHT)
        jpeg_write_scanlines(&encoder, &(JSAMPROW){row}, 1);
    jpeg_finish_compress(&encoder);
    jpeg_destroy_compress(&encoder);
    return (struct file){(char *)bytes, size};
}

static char *find_marker(char *from, struct file file, const char *marker) {
    char *found = memmem(from, file.size - (size_t)(from - file.bytes), marker, 2);
    assert_non_null(found);
    return found;
}

/* Frees the file. Subsampling blurs the two columns beside the edge, so they are left out. */
static void assert_flag(struct file file) {
    td_tensor found;
    td_error error;
    if (!picture_decode(file.bytes, file.size, PICTURE_JPEG, &found, &error))
        fail_msg("%s", error.message);
    assert_string_equal(td_shape_phrase(&found).string, "[3, 16, 32]");
    for (int i = 0; i < 3 * HEIGHT * WIDTH; i++) {
        int column = i % WIDTH, wanted = flag_sample(column, i / (HEIGHT * WIDTH));
        if (column != EDGE - 1 && column != EDGE)
            assert_in_range(((uint8_t *)found.data)[i], wanted - 3, wanted + 3);
    }
    free(found.data);
    free(file.bytes);
}

static void assert_jpeg_refused(struct file file, const char *cause) {
    td_tensor found;
    td_error error;
    assert_false(picture_decode(file.bytes, file.size, PICTURE_JPEG, &found, &error));
    assert_contains(error.message, cause);
    free(file.bytes);
}

TEST(unusual_jpegs_give_their_colours) {
    assert_flag(make_jpeg((jpeg_options){.subsampled = true}));
    assert_flag(make_jpeg((jpeg_options){.arithmetic = true}));
    assert_flag(make_jpeg((jpeg_options){.cmyk = true})); /* without Adobe's marker */
    assert_flag(make_jpeg((jpeg_options){.separate_scans = true}));

    /* Webcams leave the Huffman tables out. Here the four become comments. */
    struct file webcam = make_jpeg((jpeg_options){0});
    for (int i = 0; i < 4; i++)
        find_marker(webcam.bytes, webcam, "\xff\xc4")[1] = (char)JPEG_COM;
    assert_flag(webcam);

    /* Without its marker, the JFIF segment is stray bytes. */
    struct file stray = make_jpeg((jpeg_options){0});
    memset(find_marker(stray.bytes, stray, "\xff\xe0"), 7, 2);
    assert_flag(stray);
}

TEST(a_jpeg_whose_end_mark_comes_early_is_refused) {
    struct file blocks = make_jpeg((jpeg_options){.restarts = true});
    find_marker(blocks.bytes, blocks, "\xff\xd2")[1] = (char)JPEG_EOI;
    assert_jpeg_refused(blocks, "damaged");

    struct file plain = make_jpeg((jpeg_options){0});
    memcpy(plain.bytes + plain.size - 30, (char[]){(char)0xff, (char)JPEG_EOI}, 2);
    assert_jpeg_refused(plain, "premature end");

    struct file scans = make_jpeg((jpeg_options){.separate_scans = true});
    find_marker(find_marker(scans.bytes, scans, "\xff\xda") + 2, scans, "\xff\xda")[1] =
        (char)JPEG_EOI;
    assert_jpeg_refused(scans, "lacks a channel");
}

/* Only an interlaced one has pixels, so the others can claim any size. */
static void write_grey_png(uint32_t width, uint32_t height, bool interlaced) {
    FILE *file = fopen("made.png", "wb");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, file);
    png_set_IHDR(png, info, width, height, 8, PNG_COLOR_TYPE_GRAY, interlaced, 0, 0);
    png_write_info(png, info);
    if (interlaced) {
        png_write_image(png, (png_bytep[]){planes[0], planes[0] + 3});
        png_write_end(png, info);
    } else {
        png_write_chunk(png, (png_const_bytep) "IDAT", NULL, 0);
    }
    png_destroy_write_struct(&png, &info);
    fclose(file);
}

TEST(an_interlaced_png_is_whole) {
    write_grey_png(3, 2, true);
    assert_planes("made.png", 1, planes);
}

TEST(a_picture_over_the_pixel_limit_is_refused_from_its_header) {
    td_tensor found;
    td_error error;
    write_grey_png(16385, 16384, false);
    assert_false(load_tensor("made.png", &found, &error));
    assert_contains(error.message, "16385 by 16384 pixels, and the limit is 2^28");
    struct file huge = make_jpeg((jpeg_options){0});
    memset(find_marker(huge.bytes, huge, "\xff\xc0") + 5, 0xf0, 4);
    assert_jpeg_refused(huge, "the limit is 2^28");
}

TEST(a_damaged_picture_is_refused) {
    struct file file;
    td_error error;
    td_tensor tensor;

    assert_true(file_read(SAMPLES "grey.png", &file, &error));
    file.bytes[24] = 7; /* bits a sample */
    assert_false(picture_decode(file.bytes, file.size, PICTURE_PNG, &tensor, &error));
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

TEST(sixteen_bits_are_kept_on_request) {
    td_tensor deep = {TD_UINT16,
                      3,
                      {3, 1, 2},
                      (uint16_t[]){0x0102, 0x0304, 0x0506, 0x0708, 0x09ff, 0xfffe}},
              found;
    td_error error;
    encode(&deep, PICTURE_PNG);
    assert_file_holds("written:uint16", &deep);
    assert_file_holds("written:uint8",
                      &(td_tensor){TD_UINT8, 3, {3, 1, 2}, (uint8_t[]){1, 3, 5, 7, 9, 255}});
    assert_file_holds(SAMPLES "depth.png:uint16",
                      &(td_tensor){TD_UINT16, 3, {1, 1, 2}, (uint16_t[]){1000, 65534}});
    assert_false(load_tensor(SAMPLES "grey.png:uint16", &found, &error));
    assert_contains(error.message, "8 bits");
    assert_false(load_tensor("written:float32", &found, &error));
    assert_contains(error.message, "cast");
}

TEST(a_tensor_that_is_no_picture_is_refused) {
    static const struct {
        td_tensor tensor;
        picture_format format;
        const char *cause;
    } cases[] = {
        {{TD_FLOAT32, 2, {2, 3}, NULL}, PICTURE_PNG, "float32"},
        {{TD_UINT16, 2, {2, 3}, NULL}, PICTURE_JPEG, "uint16"},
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
        cmocka_unit_test(unusual_jpegs_give_their_colours),
        cmocka_unit_test(a_jpeg_whose_end_mark_comes_early_is_refused),
        cmocka_unit_test(an_interlaced_png_is_whole),
        cmocka_unit_test(a_picture_over_the_pixel_limit_is_refused_from_its_header),
        cmocka_unit_test(sixteen_bits_are_kept_on_request),
        cmocka_unit_test(a_damaged_picture_is_refused),
        cmocka_unit_test(what_is_written_reads_back),
        cmocka_unit_test(a_tensor_that_is_no_picture_is_refused),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
