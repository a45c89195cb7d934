#include "client/tools/picture.h"

#include "client/tools/exif.h"

#include <limits.h>
#include <stb_image.h>
#include <stb_image_write.h>
#include <stdlib.h>

/* stb's writers count in int; JPEG itself has 16 bits for a side. */
enum { MAX_BYTES = 1 << 29, MAX_PNG_SIDE = 1 << 21, MAX_JPEG_SIDE = 65535, JPEG_QUALITY = 95 };

/* Copies interleaved pixels, `width` to a row, into the planes of an upright tensor. */
static void split_planes(const unsigned char *pixels, int64_t width, int64_t height,
                         picture_outline outline, td_tensor *tensor) {
    int64_t channels = tensor->shape[0], across = channels, down = width * channels;
    if (outline.reverse_columns) {
        pixels += (width - 1) * across;
        across = -across;
    }
    if (outline.reverse_rows) {
        pixels += (height - 1) * down;
        down = -down;
    }
    int64_t row_step = outline.transpose ? across : down;
    int64_t column_step = outline.transpose ? down : across;
    unsigned char *to = tensor->data;
    for (int64_t channel = 0; channel < channels; channel++)
        for (int64_t row = 0; row < tensor->shape[1]; row++)
            for (int64_t column = 0; column < tensor->shape[2]; column++)
                *to++ = pixels[row * row_step + column * column_step + channel];
}

bool picture_decode(const void *bytes, size_t size, td_tensor *tensor, bool *narrowed,
                    td_error *error) {
    if (size > INT_MAX)
        return td_fail(error, TD_TOO_LARGE, "a picture file may have up to 2 GiB");
    picture_outline outline = outline_picture(bytes, size);
    if (!outline.whole)
        return td_fail(error, TD_INVALID_ARGUMENT, "cut off: the picture has no end mark");

    int width, height, channels;
    stbi_convert_iphone_png_to_rgb(true);
    stbi_set_unpremultiply_on_load(true);
    unsigned char *pixels = stbi_load_from_memory(bytes, (int)size, &width, &height, &channels, 0);
    if (!pixels)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the picture is damaged, or coded in a way that is not supported: %s",
                       td_quote(td_text_of(stbi_failure_reason() ?: "")).string);
    *narrowed = stbi_is_16_bit_from_memory(bytes, (int)size);
    *tensor = outline.transpose ? (td_tensor){TD_UINT8, 3, {channels, width, height}, NULL}
                                : (td_tensor){TD_UINT8, 3, {channels, height, width}, NULL};
    tensor->data = malloc(td_tensor_bytes(tensor));
    if (tensor->data)
        split_planes(pixels, width, height, outline, tensor);
    stbi_image_free(pixels);
    return tensor->data || td_fail(error, TD_NO_MEMORY, "no memory for the picture");
}

static int64_t channels_of(const td_tensor *tensor) {
    return tensor->rank > 2 ? tensor->shape[tensor->rank - 3] : 1;
}

bool picture_check(const td_tensor *tensor, picture_format format, td_error *error) {
    int rank = tensor->rank;
    int64_t channels = channels_of(tensor);
    if (tensor->dtype != TD_UINT8)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a picture is uint8, and the result is %s: convert it, or write a .npy file",
                       td_dtype_name(tensor->dtype));
    if (rank < 2 || td_tensor_count(tensor) == 0 || channels > 4 ||
        td_axes_count(tensor, 0, rank - 2) != channels)
        return td_fail(
            error, TD_INVALID_ARGUMENT,
            "a picture is [H, W] or [C, H, W] with 1 to 4 channels, and the result is %s",
            td_shape_phrase(tensor).string);
    if (format == PICTURE_JPEG && channels % 2 == 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "JPEG cannot hold the alpha channel of %s: write a .png file",
                       td_shape_phrase(tensor).string);
    int64_t max_side = format == PICTURE_JPEG ? MAX_JPEG_SIDE : MAX_PNG_SIDE;
    if (td_tensor_bytes(tensor) > MAX_BYTES || tensor->shape[rank - 2] > max_side ||
        tensor->shape[rank - 1] > max_side)
        return td_fail(error, TD_TOO_LARGE, "%s is too large for a picture: write a .npy file",
                       td_shape_phrase(tensor).string);
    return true;
}

static void write_bytes(void *stream, void *bytes, int size) {
    fwrite(bytes, 1, (size_t)size, stream);
}

bool picture_encode(const td_tensor *tensor, picture_format format, FILE *stream, td_error *error) {
    if (!picture_check(tensor, format, error))
        return false;
    int channels = (int)channels_of(tensor);
    int height = (int)tensor->shape[tensor->rank - 2], width = (int)tensor->shape[tensor->rank - 1];
    unsigned char *pixels = malloc(td_tensor_bytes(tensor));
    if (!pixels)
        return td_fail(error, TD_NO_MEMORY, "no memory for the picture");
    const unsigned char *from = tensor->data;
    for (int channel = 0; channel < channels; channel++)
        for (int pixel = 0; pixel < height * width; pixel++)
            pixels[pixel * channels + channel] = *from++;
    bool encoded = format == PICTURE_PNG
                       ? stbi_write_png_to_func(write_bytes, stream, width, height, channels,
                                                pixels, width * channels)
                       : stbi_write_jpg_to_func(write_bytes, stream, width, height, channels,
                                                pixels, JPEG_QUALITY);
    free(pixels);
    return encoded || td_fail(error, TD_NO_MEMORY, "no memory to encode the picture");
}
