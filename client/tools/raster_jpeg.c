#include "client/tools/raster.h"

#include <jpeglib.h>

#include <jerror.h>
#include <setjmp.h>
#include <string.h>

#define EXIF_MAGIC "Exif\0\0"

/* Encoders write about ten scans. Thousands of empty ones would keep the decoder busy for hours. */
enum { QUALITY = 95, MAX_SCANS = 500 };

/* libjpeg's error handler must not return, so it jumps. */
struct handler {
    struct jpeg_error_mgr manager;
    jmp_buf jump;
    td_error *error;
};

static _Noreturn void fail(j_common_ptr codec, const char *summary, const char *cause) {
    struct handler *handler = (struct handler *)codec->err;
    td_error_set(handler->error, TD_INVALID_ARGUMENT, "%s: %s", summary, cause);
    longjmp(handler->jump, 1);
}

static void on_error(j_common_ptr codec) {
    char cause[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, cause);
    fail(codec,
         !codec->is_decompressor ? "cannot write the picture"
         : codec->err->msg_code == JWRN_JPEG_EOF
             ? "cut off"
             : "the picture is damaged, or of an unsupported kind",
         cause);
}

/* After most warnings libjpeg goes on with pixels that it makes up, so those are errors here. */
static void on_message(j_common_ptr codec, int level) {
    int code = codec->err->msg_code;
    bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                       code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !is_harmless)
        on_error(codec);
}

static void limit_scans(j_common_ptr codec) {
    if (((j_decompress_ptr)codec)->input_scan_number > MAX_SCANS)
        fail(codec, "the picture is damaged", "it has over 500 scans");
}

static struct jpeg_error_mgr *install(struct handler *handler, td_error *error) {
    jpeg_std_error(&handler->manager);
    handler->manager.error_exit = on_error;
    handler->manager.emit_message = on_message;
    handler->error = error;
    return &handler->manager;
}

static picture_orientation find_orientation(j_decompress_ptr decoder) {
    size_t skip = sizeof EXIF_MAGIC - 1;
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker; marker = marker->next) {
        if (marker->data_length >= skip && memcmp(marker->data, EXIF_MAGIC, skip) == 0)
            return exif_orientation(marker->data + skip, marker->data_length - skip);
    }
    return (picture_orientation){0};
}

/* In place. The inks are inverted, as Adobe writes them and as Pillow and OpenCV always assume. */
static void convert_cmyk(struct raster *raster) {
    unsigned char *pixels = raster->pixels;
    for (int64_t i = 0; i < raster->height * raster->width; i++) {
        int key = pixels[4 * i + 3];
        for (int channel = 0; channel < 3; channel++)
            pixels[3 * i + channel] = (unsigned char)((pixels[4 * i + channel] * key + 127) / 255);
    }
    raster->channels = 3;
}

static bool decode(j_decompress_ptr decoder, struct raster *raster, td_error *error) {
    jpeg_save_markers(decoder, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(decoder, TRUE);
    jpeg_calc_output_dimensions(decoder);
    *raster = (struct raster){
        decoder->output_height,   decoder->output_width, decoder->output_components, TD_UINT8, NULL,
        find_orientation(decoder)};
    if (decoder->out_color_space == JCS_UNKNOWN)
        return td_fail(error, TD_INVALID_ARGUMENT, "the picture is neither grey, RGB nor CMYK");
    if (!raster_allocate(raster, error))
        return false;
    jpeg_start_decompress(decoder);
    for (int i = 0; i < decoder->num_components; i++) {
        if (!decoder->comp_info[i].quant_table) /* its first scan sets that */
            return td_fail(error, TD_INVALID_ARGUMENT, "cut off: the picture lacks a channel");
    }
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = raster->pixels + decoder->output_scanline * raster_row_bytes(raster);
        jpeg_read_scanlines(decoder, &row, 1);
    }
    jpeg_finish_decompress(decoder);
    if (decoder->out_color_space == JCS_CMYK)
        convert_cmyk(raster);
    return true;
}

bool raster_read_jpeg(struct raster *raster, const void *bytes, size_t size, td_error *error) {
    struct handler handler;
    struct jpeg_progress_mgr monitor = {.progress_monitor = limit_scans};
    struct jpeg_decompress_struct decoder = {.err = install(&handler, error)};
    volatile bool decoded = false;
    if (setjmp(handler.jump) == 0) {
        jpeg_create_decompress(&decoder);
        decoder.progress = &monitor;
        jpeg_mem_src(&decoder, bytes, size);
        decoded = decode(&decoder, raster, error);
    }
    jpeg_destroy_decompress(&decoder);
    return decoded;
}

static void encode(j_compress_ptr encoder, const struct raster *raster) {
    encoder->image_height = (JDIMENSION)raster->height;
    encoder->image_width = (JDIMENSION)raster->width;
    encoder->input_components = (int)raster->channels;
    encoder->in_color_space = raster->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(encoder);
    jpeg_set_quality(encoder, QUALITY, TRUE);
    encoder->comp_info[0].h_samp_factor = encoder->comp_info[0].v_samp_factor = 1; /* 4:4:4 */
    jpeg_start_compress(encoder, TRUE);
    while (encoder->next_scanline < encoder->image_height) {
        JSAMPROW row = raster->pixels + encoder->next_scanline * raster_row_bytes(raster);
        jpeg_write_scanlines(encoder, &row, 1);
    }
    jpeg_finish_compress(encoder);
}

bool raster_write_jpeg(const struct raster *raster, FILE *stream, td_error *error) {
    struct handler handler;
    struct jpeg_compress_struct encoder = {.err = install(&handler, error)};
    volatile bool encoded = false;
    if (setjmp(handler.jump) == 0) {
        jpeg_create_compress(&encoder);
        jpeg_stdio_dest(&encoder, stream);
        encode(&encoder, raster);
        encoded = true;
    }
    jpeg_destroy_compress(&encoder);
    return encoded;
}
