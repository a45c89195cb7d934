#include "graph/onnx/tensors.h"

#include "graph/onnx/obstacles.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements lie as they do in the file");

enum { LEAST_BORROWED_BYTES = 4096, EXTERNAL = 1 };

/* The element types that only initializers may have. Each is read as a wider one. */
enum { BFLOAT16 = 16, UINT4 = 21, INT4 = 22 };

struct location {
    td_text text;
    struct location *next;
};

/* Ranges of a file, as pairs of an offset and a length. */
typedef struct {
    const char *file;
    const uint64_t *positions;
    size_t count; /* of numbers, so twice that of the ranges */
} pieces;

static const struct {
    const char *name;
    td_dtype dtype;
} element_types[] = {
    [1] = {"float32", TD_FLOAT32},
    [2] = {"uint8", TD_UINT8},
    [3] = {"int8", TD_INT8},
    [4] = {"uint16", TD_UINT16},
    [5] = {"int16", TD_INT16},
    [6] = {"int32", TD_INT32},
    [7] = {"int64", TD_INT64},
    [8] = {"string"},
    [9] = {"bool", TD_BOOL8},
    [10] = {"float16", TD_FLOAT16},
    [11] = {"float64", TD_FLOAT64},
    [12] = {"uint32"},
    [13] = {"uint64"},
    [14] = {"complex64"},
    [15] = {"complex128"},
    [16] = {"bfloat16"},
};

bool onnx_read_dtype(int64_t number, td_dtype *dtype, td_error *error) {
    if (number <= 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "%" PRId64 " is no element type", number);
    if ((size_t)number >= sizeof element_types / sizeof *element_types)
        return td_fail(error, TD_UNSUPPORTED, "ONNX's element type %" PRId64 " is not supported",
                       number);
    *dtype = element_types[number].dtype;
    return *dtype || td_fail(error, TD_UNSUPPORTED, "the element type %s is not supported",
                             element_types[number].name);
}

static bool read_shape(const Onnx__Tensor *message, td_tensor *tensor, td_error *error) {
    int64_t type = message->data_type;
    tensor->dtype = type == BFLOAT16 ? TD_UINT16 : type == UINT4 || type == INT4 ? TD_UINT8 : 0;
    if (!tensor->dtype && !onnx_read_dtype(type, &tensor->dtype, error))
        return false;
    if (message->n_dims > TD_MAX_RANK)
        return td_fail(error, TD_UNSUPPORTED, "a rank of %zu is over the limit of %d",
                       message->n_dims, TD_MAX_RANK);
    tensor->rank = (int)message->n_dims;
    for (int i = 0; i < tensor->rank; i++)
        tensor->shape[i] = message->dims[i];
    return td_tensor_check(tensor, error);
}

static bool expect_bytes(struct loader *loader, const td_tensor *tensor, uint64_t bytes) {
    return bytes == td_tensor_bytes(tensor) ||
           td_fail(loader->error, TD_INVALID_ARGUMENT, "%s %s takes %zu bytes, but has %" PRIu64,
                   td_dtype_name(tensor->dtype), td_shape_phrase(tensor).string,
                   td_tensor_bytes(tensor), bytes);
}

static uint64_t total_bytes(pieces source) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < source.count; i += 2)
        bytes += source.positions[i + 1];
    return bytes;
}

static bool take_pieces(struct loader *loader, pieces source, struct symbol *symbol) {
    struct allocator *allocator = loader->scratch.allocator;
    td_dtype dtype = symbol->tensor.dtype;
    size_t bytes = td_tensor_bytes(&symbol->tensor);
    bool borrow = source.count == 2 && bytes >= LEAST_BORROWED_BYTES &&
                  (dtype == TD_FLOAT32 || dtype == TD_FLOAT64 || dtype == TD_FLOAT16);
    symbol->constant = borrow ? constant_borrow(allocator, source.file + source.positions[0], bytes)
                              : constant_new(allocator, bytes);
    if (!symbol->constant)
        return loader_lacks_memory(loader);
    char *next = symbol->constant->data;
    for (size_t i = 0; !borrow && bytes && i < source.count; i += 2)
        next = mempcpy(next, source.file + source.positions[i], source.positions[i + 1]);
    return true;
}

/* Every dtype of 4 bytes or less has one int32 for each element, with its bits at the low end. */
static bool read_integers(struct loader *loader, const Onnx__Tensor *message,
                          struct symbol *symbol) {
    td_dtype dtype = symbol->tensor.dtype;
    size_t size = td_dtype_size(dtype);
    size_t count = dtype == TD_INT64                            ? message->n_int64_data
                   : dtype == TD_FLOAT32 || dtype == TD_FLOAT64 ? 0
                                                                : message->n_int32_data;
    if (!expect_bytes(loader, &symbol->tensor, count * size))
        return false;
    if (loader->source->dry_run)
        return true;
    if (!(symbol->constant = constant_new(loader->scratch.allocator, count * size)))
        return loader_lacks_memory(loader);
    for (size_t i = 0; i < count; i++) {
        int64_t number = dtype == TD_INT64 ? message->int64_data[i] : message->int32_data[i];
        if (dtype == TD_BOOL8)
            number = number != 0;
        memcpy((char *)symbol->constant->data + i * size, &number, size);
    }
    return true;
}

static bool read_embedded(struct loader *loader, const Onnx__Tensor *message,
                          struct symbol *symbol) {
    const char *file = loader->source->data;
    pieces source = {file, message->raw_data, message->n_raw_data};
    if (!loader_spend(loader, 0,
                      message->n_raw_data + message->n_float_data + message->n_double_data))
        return false;
    if (!total_bytes(source) && symbol->tensor.dtype == TD_FLOAT32)
        source = (pieces){file, message->float_data, message->n_float_data};
    if (!total_bytes(source) && symbol->tensor.dtype == TD_FLOAT64)
        source = (pieces){file, message->double_data, message->n_double_data};
    if (!total_bytes(source))
        return read_integers(loader, message, symbol);
    return expect_bytes(loader, &symbol->tensor, total_bytes(source)) &&
           (loader->source->dry_run || take_pieces(loader, source, symbol));
}

static bool read_decimal(td_text text, uint64_t *number, td_error *error) {
    bool valid = text.length > 0 && text.length < 19;
    *number = 0;
    for (size_t i = 0; valid && i < text.length; i++) {
        valid = text.bytes[i] >= '0' && text.bytes[i] <= '9';
        *number = *number * 10 + (uint64_t)(text.bytes[i] - '0');
    }
    return valid ||
           td_fail(error, TD_INVALID_ARGUMENT, "external data: expected a count of bytes, got %s",
                   td_quote(text).string);
}

static bool note_location(struct loader *loader, td_text text) {
    if (!text.length || !td_text_is_utf8(text) || memchr(text.bytes, 0, text.length))
        return td_fail(loader->error, TD_INVALID_ARGUMENT, "external data: %s is no location",
                       td_quote(text).string);
    struct location *location = loader_scratch(loader, 1, sizeof *location);
    if (!location)
        return false;
    *location = (struct location){text, loader->locations};
    loader->locations = location;
    loader->location_count++;
    return true;
}

static bool read_external(struct loader *loader, const Onnx__Tensor *message,
                          struct symbol *symbol) {
    td_text location = td_text_of("");
    uint64_t offset = 0, length = td_tensor_bytes(&symbol->tensor);
    for (size_t i = 0; i < message->n_external_data; i++) {
        td_text key = text_of_bytes(message->external_data[i]->key);
        td_text text = text_of_bytes(message->external_data[i]->value);
        if (td_text_is(key, "location"))
            location = text;
        if (!loader_spend(loader, 1, text.length) ||
            (td_text_is(key, "offset") && !read_decimal(text, &offset, loader->error)) ||
            (td_text_is(key, "length") && !read_decimal(text, &length, loader->error)))
            return false;
    }
    if (!note_location(loader, location) || !expect_bytes(loader, &symbol->tensor, length))
        return false;
    if (loader->source->dry_run)
        return true;
    const name_entry *entry = name_table_find(&loader->files, location);
    if (!entry)
        return td_fail(loader->error, TD_NOT_FOUND, "its external data, %s, is not among the files",
                       td_quote(location).string);
    const model_file *file = entry->item;
    if (offset + length > file->bytes)
        return td_fail(loader->error, TD_INVALID_ARGUMENT,
                       "it ends at byte %" PRIu64 " of %s, which has only %zu", offset + length,
                       td_quote(location).string, file->bytes);
    return take_pieces(loader, (pieces){file->data, (uint64_t[]){offset, length}, 2}, symbol);
}

static void widen_elements(void *to, const void *from, int64_t count, int32_t type) {
    for (int64_t i = 0; type == BFLOAT16 && i < count; i++)
        ((uint32_t *)to)[i] = (uint32_t)((const uint16_t *)from)[i] << 16;
    int sign = type == INT4 ? 8 : 0;
    for (int64_t i = 0; type != BFLOAT16 && i < count; i++)
        ((uint8_t *)to)[i] =
            (uint8_t)(((((const uint8_t *)from)[i / 2] >> i % 2 * 4 & 15) ^ sign) - sign);
}

static bool read_elements(struct loader *loader, const Onnx__Tensor *message,
                          struct symbol *symbol) {
    int32_t type = message->data_type;
    td_tensor wide = symbol->tensor;
    int64_t count = td_tensor_count(&wide);
    symbol->has_4_bits = type == UINT4 || type == INT4;
    if (symbol->has_4_bits)
        symbol->tensor = (td_tensor){TD_UINT8, 1, {divide_up(count, 2)}};
    if (!(message->data_location == EXTERNAL ? read_external(loader, message, symbol)
                                             : read_embedded(loader, message, symbol)))
        return false;
    if (type != BFLOAT16 && !symbol->has_4_bits)
        return true;
    wide.dtype = type == BFLOAT16 ? TD_FLOAT32 : type == INT4 ? TD_INT8 : TD_UINT8;
    symbol->tensor = wide;
    struct constant *narrow = symbol->constant;
    if (narrow &&
        (symbol->constant = constant_new(loader->scratch.allocator, td_tensor_bytes(&wide))))
        widen_elements(symbol->constant->data, narrow->data, count, type);
    constant_release(narrow);
    return !narrow || symbol->constant || loader_lacks_memory(loader);
}

bool onnx_read_tensor(struct loader *loader, const Onnx__Tensor *message, struct symbol *symbol) {
    if (read_shape(message, &symbol->tensor, loader->error) &&
        read_elements(loader, message, symbol))
        return true;
    if (note_obstacle(loader, "tensor", message->name))
        return true;
    td_error_prefix(loader->error, "tensor %s: ", quote_name(message->name).string);
    return false;
}

bool onnx_index_files(struct loader *loader) {
    const model_source *source = loader->source;
    if (!loader_table(loader, &loader->files, source->file_count))
        return false;
    for (size_t i = 0; i < source->file_count; i++)
        name_table_add(&loader->files, source->files[i].location, (void *)&source->files[i]);
    const name_entry *repeat = name_table_sort(&loader->files);
    return !repeat || td_fail(loader->error, TD_INVALID_ARGUMENT, "the file %s is given twice",
                              td_quote(repeat->name).string);
}

bool onnx_describe_files(struct loader *loader) {
    struct name_table table;
    const char **files = loader_keep(loader, loader->location_count, sizeof *files);
    if (!files || !loader_table(loader, &table, loader->location_count))
        return false;
    for (const struct location *location = loader->locations; location; location = location->next)
        name_table_add(&table, location->text, NULL);
    name_table_sort(&table);
    size_t count = 0;
    for (size_t i = 0; i < table.count; i++) {
        td_text text = table.entries[i].name;
        if (count && td_text_is(text, files[count - 1]))
            continue;
        if (!(files[count++] = loader_copy(loader, text.bytes, text.length, 1)))
            return false;
    }
    loader->model->description.files = files;
    loader->model->description.file_count = count;
    return true;
}
