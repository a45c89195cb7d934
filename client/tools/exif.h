/* What stb does not tell about a PNG or JPEG file: which way is up, and whether it is all there. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PNG_MAGIC "\x89PNG\r\n\x1a\n"
#define JPEG_MAGIC "\xff\xd8\xff"

typedef struct {
    bool whole; /* the end mark is there */
    /* How to show the stored pixels upright: reverse the order of their columns and of their rows,
     * then swap the two. */
    bool reverse_columns, reverse_rows, transpose;
} picture_outline;

/* Takes any bytes. Without an EXIF orientation, the picture is upright as it is. */
picture_outline outline_picture(const unsigned char *bytes, size_t size);
