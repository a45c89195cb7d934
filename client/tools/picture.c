#include "client/tools/picture.h"

#include "client/tools/elements.h"
#include "client/tools/raster.h"

enum { MAX_JPEG_SIDE = 65500 };

/* Copies interleaved pixels into the planes of an upright tensor. */
static bool split_planes(const struct raster *raster, td_tensor *tensor, td_error *error) {
    picture_orientation orientation = raster->orientation;
    int64_t across = raster->channels, down = raster->width * across, first = 0;
    if (orientation.reverse_columns) {
        first += (raster->width - 1) * across;
        across = -across;
    }
    if (orientation.reverse_rows) {
        first += (raster->height - 1) * down;
        down = -down;
    }
    bool swap = orientation.transpose;
    *tensor = (td_tensor){raster->dtype,
                          3,
                          {raster->channels, swap ? raster->width : raster->height,
                           swap ? raster->height : raster->width},
                          NULL};
    if (!elements_allocate(tensor, error))
        return false;
    elements_gather(tensor, raster->pixels + (size_t)first * td_dtype_size(raster->dtype),
                    (int64_t[TD_MAX_RANK]){1, swap ? across : down, swap ? down : across});
    return true;
}

bool picture_decode(const void *bytes, size_t size, picture_format format, td_tensor *tensor,
                    td_error *error) {
    struct raster raster = {0};
    bool decoded =
        (format == PICTURE_PNG ? raster_read_png : raster_read_jpeg)(&raster, bytes, size, error) &&
        split_planes(&raster, tensor, error);
    free(raster.pixels);
    return decoded;
}

static int64_t channels_of(const td_tensor *tensor) {
    return tensor->rank > 2 ? tensor->shape[tensor->rank - 3] : 1;
}

static bool check_encodable(const td_tensor *tensor, picture_format format, td_error *error) {
    int rank = tensor->rank;
    int64_t channels = channels_of(tensor);
    if (tensor->dtype != TD_UINT8 && (tensor->dtype != TD_UINT16 || format != PICTURE_PNG))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a picture is uint8, or uint16 as PNG, and the result is %s: convert it, or "
                       "write a .npy file",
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
    int64_t height = tensor->shape[rank - 2], width = tensor->shape[rank - 1];
    if (height * width > MAX_PICTURE_PIXELS ||
        (format == PICTURE_JPEG && (height > MAX_JPEG_SIDE || width > MAX_JPEG_SIDE)))
        return td_fail(error, TD_TOO_LARGE, "%s is too large for a picture: write a .npy file",
                       td_shape_phrase(tensor).string);
    return true;
}

bool picture_encode(const td_tensor *tensor, picture_format format, FILE *stream, td_error *error) {
    if (!check_encodable(tensor, format, error))
        return false;
    struct raster raster = {tensor->shape[tensor->rank - 2], tensor->shape[tensor->rank - 1],
                            channels_of(tensor), tensor->dtype};
    if (!raster_allocate(&raster, error))
        return false;
    int64_t pixels = raster.height * raster.width;
    elements_gather(&(td_tensor){raster.dtype, 2, {pixels, raster.channels}, raster.pixels},
                    tensor->data, (int64_t[TD_MAX_RANK]){1, pixels});
    bool encoded =
        (format == PICTURE_PNG ? raster_write_png : raster_write_jpeg)(&raster, stream, error);
    free(raster.pixels);
    return encoded;
}
