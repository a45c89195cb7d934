#include "client/tools/exif.h"

enum { ENTRY_BYTES = 12, ORIENTATION_TAG = 0x0112 };

typedef struct {
    const unsigned char *bytes;
    size_t size;
    bool little_endian;
} tiff;

/* Past the end, every number is 0. */
static size_t number_at(tiff file, size_t at, size_t width) {
    size_t number = 0;
    if (at > file.size || width > file.size - at)
        return 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | file.bytes[at + (file.little_endian ? width - 1 - i : i)];
    return number;
}

/* EXIF is laid out as a TIFF file, and the orientation is in its first directory. */
picture_orientation exif_orientation(const unsigned char *bytes, size_t size) {
    tiff file = {bytes, size, size > 0 && bytes[0] == 'I'};
    size_t directory = number_at(file, 4, 4), entries = number_at(file, directory, 2), value = 1;
    for (size_t i = 0, at = directory + 2; i < entries; i++, at += ENTRY_BYTES) {
        if (number_at(file, at, 2) == ORIENTATION_TAG)
            value = number_at(file, at + 8, 2);
    }
    return (picture_orientation){
        .reverse_columns = value == 2 || value == 3 || value == 7 || value == 8,
        .reverse_rows = value == 3 || value == 4 || value == 6 || value == 7,
        .transpose = value >= 5 && value <= 8};
}
