#include "client/tools/exif.h"

#include <stdint.h>
#include <string.h>

#define EXIF_MAGIC "Exif\0\0"

enum { EXIF_ENTRY_BYTES = 12, EXIF_ORIENTATION = 0x0112 };
enum { JPEG_EXIF = 0xe1, JPEG_SCAN = 0xda, JPEG_FILL = 0xff };
enum { PNG_CHUNK_FRAME_BYTES = 12 };

typedef struct {
    const unsigned char *bytes;
    size_t size;
    bool little_endian;
} span;

/* Past the end, every number is 0. */
static size_t number_at(span from, size_t at, size_t width) {
    size_t number = 0;
    if (at > from.size || width > from.size - at)
        return 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | from.bytes[at + (from.little_endian ? width - 1 - i : i)];
    return number;
}

static bool holds_at(span from, size_t at, const char *mark, size_t length) {
    return at <= from.size && length <= from.size - at &&
           memcmp(from.bytes + at, mark, length) == 0;
}

/* EXIF is laid out as a TIFF file, and the orientation is in its first directory. */
static void read_exif(span exif, picture_outline *outline) {
    exif.little_endian = holds_at(exif, 0, "II", 2);
    size_t directory = number_at(exif, 4, 4), entries = number_at(exif, directory, 2);
    for (size_t i = 0, at = directory + 2; i < entries; i++, at += EXIF_ENTRY_BYTES) {
        if (number_at(exif, at, 2) != EXIF_ORIENTATION)
            continue;
        size_t turn = number_at(exif, at + 8, 2);
        outline->reverse_columns = turn == 2 || turn == 3 || turn == 7 || turn == 8;
        outline->reverse_rows = turn == 3 || turn == 4 || turn == 6 || turn == 7;
        outline->transpose = turn >= 5 && turn <= 8;
    }
}

static void walk_png(span file, picture_outline *outline) {
    for (size_t at = sizeof PNG_MAGIC - 1; file.size - at >= PNG_CHUNK_FRAME_BYTES;) {
        size_t length = number_at(file, at, 4);
        if (length > file.size - at - PNG_CHUNK_FRAME_BYTES)
            return;
        if (holds_at(file, at + 4, "eXIf", 4))
            read_exif((span){file.bytes + at + 8, length, false}, outline);
        outline->whole |= holds_at(file, at + 4, "IEND", 4);
        at += PNG_CHUNK_FRAME_BYTES + length;
    }
}

static void walk_jpeg(span file, picture_outline *outline) {
    enum { EXIF_START = 4 + sizeof EXIF_MAGIC - 1 };
    for (size_t at = 2; at + 4 <= file.size;) {
        size_t marker = file.bytes[at + 1], length = 2 + number_at(file, at + 2, 2);
        if (file.bytes[at] != JPEG_FILL || marker == JPEG_FILL) {
            at++;
            continue;
        }
        if (marker == JPEG_SCAN) {
            /* Coded data never holds the end mark, and any thumbnail's lies behind us. */
            outline->whole = memmem(file.bytes + at, file.size - at, "\xff\xd9", 2) != NULL;
            return;
        }
        if (marker == JPEG_EXIF && length >= EXIF_START && length <= file.size - at &&
            holds_at(file, at + 4, EXIF_MAGIC, sizeof EXIF_MAGIC - 1))
            read_exif((span){file.bytes + at + EXIF_START, length - EXIF_START, false}, outline);
        at += length;
    }
}

picture_outline outline_picture(const unsigned char *bytes, size_t size) {
    span file = {bytes, size, false};
    picture_outline outline = {0};
    if (holds_at(file, 0, PNG_MAGIC, sizeof PNG_MAGIC - 1))
        walk_png(file, &outline);
    else
        walk_jpeg(file, &outline);
    return outline;
}
