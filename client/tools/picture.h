/* PNG and JPEG pictures as uint8 tensors of the shape [C, H, W]. C is 1 for grey, 2 for grey and
 * alpha, 3 for RGB and 4 for RGBA. */
#pragma once

#include "proto/tensor.h"

#include <stdio.h>

typedef enum { PICTURE_PNG, PICTURE_JPEG } picture_format;

/* Turns the picture upright, as its EXIF data says. The caller frees the tensor's data. `narrowed`
 * tells that the file had 16 bits a sample, of which the upper 8 are kept. */
bool picture_decode(const void *bytes, size_t size, td_tensor *tensor, bool *narrowed,
                    td_error *error);

/* Whether a tensor of this dtype and shape makes a picture. [H, W] and leading axes of 1 do. */
bool picture_check(const td_tensor *tensor, picture_format format, td_error *error);

/* A failed write is left in the stream's error flag. */
bool picture_encode(const td_tensor *tensor, picture_format format, FILE *stream, td_error *error);
