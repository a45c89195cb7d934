/* Interleaved pixels, as libjpeg and libpng read and write them. */
#pragma once

#include "client/tools/exif.h"
#include "proto/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A small file can claim any size. This many pixels take at most 2 GiB. */
enum { MAX_PICTURE_PIXELS = 1 << 28 };

struct raster {
    int64_t height, width, channels;
    td_dtype dtype; /* uint8 or uint16 */
    unsigned char *pixels;
    picture_orientation orientation;
};

static inline size_t raster_row_bytes(const struct raster *raster) {
    return (size_t)(raster->width * raster->channels) * td_dtype_size(raster->dtype);
}

/* Allocates the pixels, for sides of up to 2^31. */
static inline bool raster_allocate(struct raster *raster, td_error *error) {
    if (raster->height * raster->width > MAX_PICTURE_PIXELS)
        return td_fail(error, TD_TOO_LARGE,
                       "the picture has %" PRId64 " by %" PRId64 " pixels, and the limit is 2^28",
                       raster->width, raster->height);
    raster->pixels = calloc((size_t)raster->height, raster_row_bytes(raster));
    return raster->pixels || td_fail(error, TD_NO_MEMORY, "no memory for the picture");
}

/* These fill in a zeroed raster. The caller frees its pixels, even after a failure. */
bool raster_read_jpeg(struct raster *raster, const void *bytes, size_t size, td_error *error);
bool raster_read_png(struct raster *raster, const void *bytes, size_t size, td_error *error);

bool raster_write_jpeg(const struct raster *raster, FILE *stream, td_error *error);
bool raster_write_png(const struct raster *raster, FILE *stream, td_error *error);
