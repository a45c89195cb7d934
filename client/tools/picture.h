/* PNG and JPEG pictures as tensors of the shape [C, H, W]. C is 1 for grey, 2 for grey and alpha,
 * 3 for RGB and 4 for RGBA. */
#pragma once

#include "proto/tensor.h"

#include <stdio.h>

#define PNG_MAGIC "\x89PNG\r\n\x1a\n"
#define JPEG_MAGIC "\xff\xd8\xff"

typedef enum { PICTURE_PNG, PICTURE_JPEG } picture_format;

/* Gives uint8, or uint16 for a 16-bit PNG, turned upright as the EXIF data says. The caller frees
 * the tensor's data. */
bool picture_decode(const void *bytes, size_t size, picture_format format, td_tensor *tensor,
                    td_error *error);

/* It also takes [H, W], and leading axes of 1. */
bool picture_encode(const td_tensor *tensor, picture_format format, FILE *stream, td_error *error);
