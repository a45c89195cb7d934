#include "client/tools/input.h"

#include "client/lib/options.h"
#include "client/tools/arena.h"
#include "client/tools/elements.h"
#include "client/tools/npy.h"
#include "client/tools/npz.h"
#include "client/tools/picture.h"
#include "client/tools/program.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define invalid(error, ...) td_fail(error, TD_INVALID_ARGUMENT, __VA_ARGS__)

/* Formats that people will try, so that the message can name them. */
static const struct {
    size_t offset;
    const char *magic, *description;
} other_formats[] = {
    {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
    {0, "version https://git-lfs", "a Git LFS pointer; fetch the file with git lfs pull"},
    {4, "ftyp", "a HEIC or AVIF picture, or a video; convert it to PNG or JPEG"},
    {8, "WEBP", "a WebP picture; convert it to PNG or JPEG"},
    {0, "GIF8", "a GIF picture; convert it to PNG or JPEG"},
    {0, "II*", "a TIFF picture; convert it to PNG or JPEG"},
    {0, "MM", "a TIFF picture; convert it to PNG or JPEG"},
    {0, "BM", "a BMP picture; convert it to PNG or JPEG"},
};

static bool has_magic(const struct file *file, size_t offset, const char *magic) {
    return file->size >= offset + strlen(magic) &&
           memcmp(file->bytes + offset, magic, strlen(magic)) == 0;
}

/* ---- Shapes and views ---- */

static bool starts_with_shape(const char *text) {
    char after = text[strspn(text, "0123456789x")];
    return isdigit((unsigned char)*text) && (after == '\0' || after == ':');
}

/* These three move `*rest` past what they read. */

static bool parse_shape(const char **rest, td_tensor *tensor, td_error *error) {
    char *end;
    tensor->rank = 0;
    for (const char *text = *rest;; text = end + 1) {
        if (tensor->rank == TD_MAX_RANK || !isdigit((unsigned char)*text))
            return invalid(error, "a shape is 1 to %d numbers with an x between them", TD_MAX_RANK);
        tensor->shape[tensor->rank++] = strtoll(text, &end, 10);
        if (*end != 'x')
            break;
    }
    *rest = end;
    return true;
}

/* Reads ":DTYPE", if that comes next. */
static bool parse_dtype(const char **rest, td_dtype *dtype, td_error *error) {
    if (**rest != ':')
        return true;
    td_text name = {*rest + 1, strcspn(*rest + 1, ":=")};
    if (name.bytes[name.length] == '=')
        return true;
    *rest = name.bytes + name.length;
    return td_dtype_parse(name, dtype, error);
}

/* Reads a key such as ":strides=" and exactly `count` integers, or else nothing. */
static bool parse_field(const char **rest, const char *key, int64_t *values, int count) {
    if (strncmp(*rest, key, strlen(key)) != 0)
        return false;
    const char *text = *rest + strlen(key);
    for (int i = 0; i < count; i++) {
        char *end;
        errno = 0;
        values[i] = strtoll(text, &end, 10);
        if (end == text || errno || (*end == ',') != (i + 1 < count))
            return false;
        text = end + (*end == ',');
    }
    *rest = text;
    return true;
}

static bool make_random(struct input *input, uint64_t seed, td_error *error) {
    const char *rest = input->source;
    td_tensor *tensor = &input->storage;
    tensor->dtype = input->random_dtype ?: TD_FLOAT32;
    if (!parse_shape(&rest, tensor, error) || !parse_dtype(&rest, &tensor->dtype, error))
        return false;
    if (*rest)
        return invalid(error, "a random tensor is SHAPE or SHAPE:DTYPE");
    if (!td_tensor_check(tensor, error) || !elements_allocate(tensor, error))
        return false;
    elements_randomise(tensor, seed);
    input->tensor = *tensor;
    return true;
}

/* Points the tensor into the storage, as `text` says. */
static bool make_view(struct input *input, const char *text, td_error *error) {
    td_tensor *tensor = &input->tensor;
    int64_t offset = 0, size = (int64_t)td_tensor_bytes(&input->storage);
    tensor->dtype = input->storage.dtype;
    if (!parse_shape(&text, tensor, error) || !parse_dtype(&text, &tensor->dtype, error) ||
        !td_tensor_check(tensor, error))
        return false;
    bool has_offset = parse_field(&text, ":offset=", &offset, 1);
    input->is_view = parse_field(&text, ":strides=", input->strides, tensor->rank);
    if (!has_offset)
        parse_field(&text, ":offset=", &offset, 1);
    if (*text)
        return invalid(error, "expected :strides= with %d integers, or :offset= with one, at %s",
                       tensor->rank, td_quote(td_text_of(text)).string);
    td_span span;
    if (!td_span_of(tensor, input->is_view ? input->strides : NULL, &span, error))
        return false;
    if (offset < -span.start || offset > size - span.end)
        return invalid(error,
                       "the view covers the bytes from %" PRId64 " up to %" PRId64
                       " of its offset, %" PRId64 ", and there are %" PRId64 " in all",
                       span.start, span.end, offset, size);
    tensor->data = (char *)input->storage.data + offset;
    return true;
}

/* ---- Files; `suffix` is what follows the path and its colon, or NULL ---- */

static bool decode_npy(const struct file *file, td_tensor *tensor, td_error *error) {
    npy_array array;
    if (!npy_parse(file->bytes, file->size, &array, error))
        return false;
    *tensor = array.tensor;
    if (!elements_allocate(tensor, error))
        return false;
    npy_copy(&array, tensor->data);
    return true;
}

static bool decode_npz(struct input *input, const struct file *file, const char *suffix,
                       td_error *error) {
    struct file member;
    bool decoded = npz_extract(file, suffix ?: input->name, !suffix, &member, error) &&
                   decode_npy(&member, &input->storage, error);
    free(member.bytes);
    return decoded;
}

static bool decode_picture(struct input *input, const struct file *file, const char *suffix,
                           td_error *error) {
    td_tensor *tensor = &input->storage;
    bool wants_16_bits = suffix && strcmp(suffix, "uint16") == 0;
    if (suffix && !wants_16_bits && strcmp(suffix, "uint8") != 0)
        return invalid(error, "a picture is read as uint8 or uint16; use `cast` for another dtype");
    if (!picture_decode(file->bytes, file->size,
                        has_magic(file, 0, PNG_MAGIC) ? PICTURE_PNG : PICTURE_JPEG, tensor, error))
        return false;
    if (wants_16_bits || tensor->dtype == TD_UINT8)
        return wants_16_bits == (tensor->dtype == TD_UINT16) ||
               invalid(error, "the picture has 8 bits a sample; use `cast` to widen them");
    if (!suffix)
        print_message("%s has 16 bits a sample, and uint8 keeps the upper 8; %s:uint16 keeps all",
                      input->source, input->source);
    uint8_t *bytes = tensor->data;
    for (int64_t i = 0, count = td_tensor_count(tensor); i < count; i++)
        bytes[i] = bytes[2 * i + 1];
    tensor->dtype = TD_UINT8;
    return true;
}

static bool copy_raw(const struct file *file, td_tensor *bytes, td_error *error) {
    *bytes = (td_tensor){TD_UINT8, 1, {(int64_t)file->size}, NULL};
    if (!elements_allocate(bytes, error))
        return false;
    memcpy(bytes->data, file->bytes, file->size);
    return true;
}

static bool refuse_format(const struct file *file, td_error *error) {
    for (size_t i = 0; i < sizeof other_formats / sizeof *other_formats; i++) {
        if (has_magic(file, other_formats[i].offset, other_formats[i].magic))
            return invalid(error, "it is %s", other_formats[i].description);
    }
    return invalid(
        error, file->size ? "not a .npy, .npz, PNG or JPEG file; for raw bytes, write FILE:SHAPE"
                          : "the file is empty");
}

static bool decode(struct input *input, const struct file *file, const char *suffix,
                   td_error *error) {
    bool is_npy = has_magic(file, 0, NPY_MAGIC), is_npz = has_magic(file, 0, ZIP_MAGIC), decoded;
    if (suffix && !is_npz && starts_with_shape(suffix))
        return (is_npy ? decode_npy : copy_raw)(file, &input->storage, error) &&
               make_view(input, suffix, error);
    if (is_npz)
        decoded = decode_npz(input, file, suffix, error);
    else if (has_magic(file, 0, PNG_MAGIC) || has_magic(file, 0, JPEG_MAGIC))
        decoded = decode_picture(input, file, suffix, error);
    else if (suffix)
        decoded = invalid(error, "expected a shape such as 3x480x640 after the colon");
    else
        decoded = is_npy ? decode_npy(file, &input->storage, error) : refuse_format(file, error);
    input->tensor = input->storage;
    return decoded;
}

/* The length of the longest part of the source, up to a colon or whole, that names an existing
 * file; or 0. A path and an array's name may both have colons. */
static size_t path_length(const char *source) {
    char *path = arena_print("%s", source);
    while (!file_exists(path)) {
        char *colon = strrchr(path, ':');
        if (!colon)
            return 0;
        *colon = '\0';
    }
    return strlen(path);
}

static bool load_file(struct input *input, struct file_cache *cache, td_error *error) {
    size_t length = path_length(input->source) ?: strlen(input->source);
    const char *path = arena_print("%.*s", (int)length, input->source),
               *rest = input->source + length;
    bool is_cached = cache->file.bytes && strcmp(path, cache->path) == 0;
    cache->path = path;
    if (!is_cached) {
        free(cache->file.bytes);
        if (!file_read(path, &cache->file, error))
            return false;
    }
    return decode(input, &cache->file, *rest ? rest + 1 : NULL, error);
}

/* ---- Inputs ---- */

bool input_is_random(const char *source) {
    return starts_with_shape(source) && path_length(source) == 0;
}

bool input_load(struct input *input, uint64_t seed, struct file_cache *cache, td_error *error) {
    return (input_is_random(input->source) ? make_random(input, seed, error)
                                           : load_file(input, cache, error)) ||
           td_blame(input->source, error);
}

bool input_share(struct input *input, const struct input *loaded, td_client *client,
                 td_error *error) {
    struct input copy = *loaded;
    if (!td_alloc(client, &copy.storage, error))
        return false;
    memcpy(copy.storage.data, loaded->storage.data, td_tensor_bytes(&loaded->storage));
    copy.tensor.data =
        (char *)copy.storage.data + ((char *)loaded->tensor.data - (char *)loaded->storage.data);
    free(input->storage.data);
    *input = copy;
    return true;
}

td_arg input_arg(const struct input *input) {
    return input->is_view ? td_strided_arg(input->name, &input->tensor, input->strides)
                          : td_tensor_arg(input->name, &input->tensor);
}
