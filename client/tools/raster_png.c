#include "client/tools/raster.h"

#include <png.h>
#include <string.h>

/* zlib's default level, 6, takes several times as long for a file that is hardly smaller. */
enum { COMPRESSION_LEVEL = 3 };

struct source {
    const unsigned char *bytes;
    size_t left;
};

static void on_read_error(png_structp png, const char *cause) {
    td_error_set(png_get_error_ptr(png), TD_INVALID_ARGUMENT,
                 "the picture is damaged, or of an unsupported kind: %s", cause);
    png_longjmp(png, 1);
}

static void on_write_error(png_structp png, const char *cause) {
    td_error_set(png_get_error_ptr(png), TD_SYSTEM, "cannot write the picture: %s", cause);
    png_longjmp(png, 1);
}

/* libpng warns only of what does not change the pixels, such as a wrong colour profile. */
static void ignore_warning(png_structp png, const char *message) {
    (void)png, (void)message;
}

static void read_bytes(png_structp png, unsigned char *to, size_t size) {
    struct source *source = png_get_io_ptr(png);
    if (size > source->left) {
        td_error_set(png_get_error_ptr(png), TD_INVALID_ARGUMENT,
                     "cut off: the picture has no end");
        png_longjmp(png, 1);
    }
    memcpy(to, source->bytes, size);
    *source = (struct source){source->bytes + size, source->left - size};
}

static int channels_after_expansion(png_structp png, png_infop info) {
    int type = png_get_color_type(png, info);
    bool has_alpha = type & PNG_COLOR_MASK_ALPHA || png_get_valid(png, info, PNG_INFO_tRNS);
    return (type & PNG_COLOR_MASK_COLOR ? 3 : 1) + has_alpha;
}

static bool decode(png_structp png, png_infop info, struct raster *raster, td_error *error) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, info);
    *raster = (struct raster){png_get_image_height(png, info), png_get_image_width(png, info),
                              channels_after_expansion(png, info),
                              png_get_bit_depth(png, info) == 16 ? TD_UINT16 : TD_UINT8};
    if (!raster_allocate(raster, error))
        return false;
    png_set_expand(png); /* palettes, 1 to 4 bits and transparent colours */
    png_set_swap(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != raster_row_bytes(raster))
        png_error(png, "its transparency does not fit its colours");
    for (int pass = 0; pass < passes; pass++) {
        for (size_t row = 0; row < (size_t)raster->height; row++)
            png_read_row(png, raster->pixels + row * raster_row_bytes(raster), NULL);
    }
    png_read_end(png, info);
    png_uint_32 size;
    png_bytep exif;
    if (png_get_eXIf_1(png, info, &size, &exif))
        raster->orientation = exif_orientation(exif, size);
    return true;
}

bool raster_read_png(struct raster *raster, const void *bytes, size_t size, td_error *error) {
    struct source source = {bytes, size};
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, error, on_read_error, ignore_warning);
    png_infop info = png_create_info_struct(png);
    volatile bool decoded = false;
    if (!info) {
        td_error_set(error, TD_NO_MEMORY, "no memory for the picture");
    } else if (setjmp(png_jmpbuf(png)) == 0) {
        png_set_read_fn(png, &source, read_bytes);
        decoded = decode(png, info, raster, error);
    }
    png_destroy_read_struct(&png, &info, NULL);
    return decoded;
}

static void encode(png_structp png, png_infop info, const struct raster *raster) {
    static const int types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                PNG_COLOR_TYPE_RGB_ALPHA};
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_compression_level(png, COMPRESSION_LEVEL);
    png_set_IHDR(png, info, (png_uint_32)raster->width, (png_uint_32)raster->height,
                 raster->dtype == TD_UINT16 ? 16 : 8, types[raster->channels - 1],
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    png_set_swap(png);
    for (size_t row = 0; row < (size_t)raster->height; row++)
        png_write_row(png, raster->pixels + row * raster_row_bytes(raster));
    png_write_end(png, info);
}

bool raster_write_png(const struct raster *raster, FILE *stream, td_error *error) {
    png_structp png =
        png_create_write_struct(PNG_LIBPNG_VER_STRING, error, on_write_error, ignore_warning);
    png_infop info = png_create_info_struct(png);
    volatile bool encoded = false;
    if (!info) {
        td_error_set(error, TD_NO_MEMORY, "no memory for the picture");
    } else if (setjmp(png_jmpbuf(png)) == 0) {
        png_init_io(png, stream);
        encode(png, info, raster);
        encoded = true;
    }
    png_destroy_write_struct(&png, &info);
    return encoded;
}
