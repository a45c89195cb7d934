/* The orientation tag of EXIF data, which says how to show a camera's pixels upright. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Reverse the order of the stored columns and of the stored rows, then swap the two axes. */
typedef struct {
    bool reverse_columns, reverse_rows, transpose;
} picture_orientation;

/* Takes any bytes, from the TIFF header on. Without the tag, the picture is upright as it is. */
picture_orientation exif_orientation(const unsigned char *bytes, size_t size);
