#include "client/tools/input.h"

#include "client/tools/exif.h"
#include "client/tools/file.h"
#include "client/tools/npy.h"
#include "client/tools/picture.h"
#include "client/tools/program.h"
#include "client/tools/random.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Formats that people will try, so that the message can name them. */
static const struct {
    size_t offset;
    const char *mark, *description;
} other_formats[] = {
    {0, "PK\3\4", "a ZIP archive, such as .npz or .pt; save one array with numpy.save"},
    {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
    {0, "version https://git-lfs", "a Git LFS pointer; fetch the file with git lfs pull"},
    {4, "ftyp", "a HEIC or AVIF picture, or a video; convert it to PNG or JPEG"},
    {8, "WEBP", "a WebP picture; convert it to PNG or JPEG"},
    {0, "GIF8", "a GIF picture; convert it to PNG or JPEG"},
    {0, "II*", "a TIFF picture; convert it to PNG or JPEG"},
    {0, "MM", "a TIFF picture; convert it to PNG or JPEG"},
    {0, "BM", "a BMP picture; convert it to PNG or JPEG"},
};

static bool has_mark(const struct file *file, size_t offset, const char *mark) {
    return file->size >= offset + strlen(mark) &&
           memcmp(file->bytes + offset, mark, strlen(mark)) == 0;
}

static bool allocate(td_tensor *tensor, td_error *error) {
    tensor->data = malloc(td_tensor_bytes(tensor) ?: 1);
    return tensor->data ||
           td_fail(error, TD_NO_MEMORY, "no memory for %zu bytes", td_tensor_bytes(tensor));
}

static bool decode_npy(const struct file *file, td_tensor *tensor, td_error *error) {
    npy_array array;
    if (!npy_parse(file->bytes, file->size, &array, error))
        return false;
    *tensor = array.tensor;
    if (!allocate(tensor, error))
        return false;
    npy_copy(&array, tensor->data);
    return true;
}

static bool decode(const char *path, const struct file *file, td_tensor *tensor, td_error *error) {
    if (has_mark(file, 0, NPY_MAGIC))
        return decode_npy(file, tensor, error);
    if (has_mark(file, 0, PNG_MAGIC) || has_mark(file, 0, JPEG_MAGIC)) {
        bool narrowed;
        if (!picture_decode(file->bytes, file->size, tensor, &narrowed, error))
            return false;
        if (narrowed)
            print_message("%s has 16 bits a sample, and uint8 keeps the upper 8", path);
        return true;
    }
    for (size_t i = 0; i < sizeof other_formats / sizeof *other_formats; i++) {
        if (has_mark(file, other_formats[i].offset, other_formats[i].mark))
            return td_fail(error, TD_INVALID_ARGUMENT, "it is %s", other_formats[i].description);
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   file->size ? "not a .npy, PNG or JPEG file" : "the file is empty");
}

static bool load_file(const char *path, td_tensor *tensor, td_error *error) {
    struct file file;
    if (!file_read(path, &file, error))
        return false;
    bool decoded = decode(path, &file, tensor, error);
    free(file.bytes);
    return decoded;
}

static bool looks_like_shape(const char *source) {
    char after = source[strspn(source, "0123456789x")];
    return isdigit((unsigned char)*source) && (after == '\0' || after == ':');
}

static bool parse_shape(const char *text, td_tensor *tensor, td_error *error) {
    *tensor = (td_tensor){.dtype = TD_FLOAT32};
    char *end;
    do {
        if (tensor->rank == TD_MAX_RANK || !isdigit((unsigned char)*text))
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "a shape is 1 to %d numbers with an x between them", TD_MAX_RANK);
        tensor->shape[tensor->rank++] = strtoll(text, &end, 10);
        text = end + 1;
    } while (*end == 'x');
    return (*end == '\0' || td_dtype_parse(td_text_of(text), &tensor->dtype, error)) &&
           td_tensor_check(tensor, error);
}

static void fill_randomly(const td_tensor *tensor, uint64_t seed) {
    for (int64_t i = 0, count = td_tensor_count(tensor); i < count; i++) {
        double fraction = next_fraction(&seed);
        if (tensor->dtype == TD_FLOAT32)
            ((float *)tensor->data)[i] = (float)(int32_t)(fraction * 0x1p24) * 0x1p-23F - 1;
        else if (tensor->dtype == TD_FLOAT64)
            ((double *)tensor->data)[i] = 2 * fraction - 1;
        else if (tensor->dtype == TD_UINT8)
            ((uint8_t *)tensor->data)[i] = (uint8_t)(fraction * 256);
        else
            ((int64_t *)tensor->data)[i] = fraction < 0.5;
    }
}

static bool make_random(const char *shape, uint64_t seed, td_tensor *tensor, td_error *error) {
    if (!parse_shape(shape, tensor, error) || !allocate(tensor, error))
        return false;
    fill_randomly(tensor, seed);
    return true;
}

bool input_load(const char *source, uint64_t seed, td_tensor *tensor, td_error *error) {
    bool random = looks_like_shape(source) && access(source, F_OK) != 0;
    if (random ? make_random(source, seed, tensor, error) : load_file(source, tensor, error))
        return true;
    td_error_prefix(error, "%s: ", source);
    return false;
}
