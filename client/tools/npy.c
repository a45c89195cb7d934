#include "client/tools/npy.h"

#include "client/tools/elements.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define malformed(error, ...) td_fail(error, TD_INVALID_ARGUMENT, __VA_ARGS__)

enum { MAGIC_BYTES = sizeof NPY_MAGIC - 1, LENGTH_OFFSET = MAGIC_BYTES + 2, ALIGNMENT = 64 };

static const char *const type_codes[TD_DTYPE_END] = {
    [TD_FLOAT32] = "f4", [TD_FLOAT64] = "f8", [TD_UINT8] = "u1", [TD_INT64] = "i8",
    [TD_BOOL8] = "b1",   [TD_INT8] = "i1",    [TD_INT16] = "i2", [TD_UINT16] = "u2",
    [TD_INT32] = "i4",   [TD_FLOAT16] = "f2"};

/* The header is a Python dictionary. Each take_ function skips blanks, and moves `rest` past what
 * it finds. */

static void advance(td_text *rest, size_t length) {
    rest->bytes += length;
    rest->length -= length;
}

static void skip_blanks(td_text *rest) {
    while (rest->length > 0 && isspace((unsigned char)*rest->bytes))
        advance(rest, 1);
}

static bool take(td_text *rest, const char *token) {
    skip_blanks(rest);
    size_t length = strlen(token);
    if (rest->length < length || memcmp(rest->bytes, token, length) != 0)
        return false;
    advance(rest, length);
    return true;
}

static bool take_string(td_text *rest, td_text *string) {
    take(rest, "u"); /* Python 2's mark on a Unicode string */
    if (!take(rest, "'") && !take(rest, "\""))
        return false;
    const char *end = memchr(rest->bytes, rest->bytes[-1], rest->length);
    if (!end)
        return false;
    *string = (td_text){rest->bytes, (size_t)(end - rest->bytes)};
    advance(rest, string->length + 1);
    return true;
}

/* Stops before a digit that would overflow, which then fails as stray text. */
static bool take_count(td_text *rest, int64_t *count) {
    skip_blanks(rest);
    const char *start = rest->bytes;
    for (*count = 0; rest->length > 0 && isdigit((unsigned char)*rest->bytes); advance(rest, 1)) {
        if (*count >= INT64_MAX / 10)
            break;
        *count = *count * 10 + (*rest->bytes - '0');
    }
    return rest->bytes > start;
}

static bool expected(const char *what, td_text rest, td_error *error) {
    return malformed(error, "damaged .npy header: expected %s at %s", what, td_quote(rest).string);
}

/* Such as "complex64" for "c8": the name that the user knows from NumPy. */
static td_phrase numpy_name(td_text code) {
    static const char *const kinds[] = {
        ['b'] = "bool",  ['c'] = "complex", ['f'] = "float",      ['i'] = "int",
        ['u'] = "uint",  ['O'] = "object",  ['M'] = "datetime64", ['m'] = "timedelta64",
        ['S'] = "bytes", ['U'] = "str",     ['V'] = "void",
    };
    unsigned char kind = code.length > 0 ? (unsigned char)*code.bytes : 0;
    if (kind >= sizeof kinds / sizeof *kinds || !kinds[kind])
        return td_quote(code);
    td_phrase name;
    int64_t size;
    advance(&code, 1);
    if (strchr("cfiu", kind) && take_count(&code, &size) && size <= 32)
        snprintf(name.string, sizeof name.string, "%s%" PRId64, kinds[kind], size * 8);
    else
        snprintf(name.string, sizeof name.string, "%s", kinds[kind]);
    return name;
}

static bool unsupported(const char *dtype, td_error *error) {
    return malformed(
        error, "its dtype is %s; convert it with astype() to one such as float32 or int64", dtype);
}

static bool parse_descr(td_text *rest, npy_array *array, td_error *error) {
    td_text code;
    if (take(rest, "["))
        return unsupported("structured", error);
    if (!take_string(rest, &code))
        return expected("a dtype", *rest, error);
    array->big_endian = take(&code, ">");
    if (!array->big_endian && !take(&code, "<") && !take(&code, "|"))
        take(&code, "=");
    for (td_dtype dtype = TD_FLOAT32; (int)dtype < TD_DTYPE_END; dtype++) {
        if (td_text_is(code, type_codes[dtype])) {
            array->tensor.dtype = dtype;
            return true;
        }
    }
    return unsupported(numpy_name(code).string, error);
}

static bool parse_order(td_text *rest, npy_array *array, td_error *error) {
    array->fortran_order = take(rest, "True");
    return array->fortran_order || take(rest, "False") || expected("True or False", *rest, error);
}

static bool parse_shape(td_text *rest, npy_array *array, td_error *error) {
    td_tensor *tensor = &array->tensor;
    if (!take(rest, "("))
        return expected("a shape", *rest, error);
    tensor->rank = 0;
    for (int64_t axis; take_count(rest, &axis);) {
        if (tensor->rank == TD_MAX_RANK)
            return malformed(error, "its shape has more than %d axes", TD_MAX_RANK);
        tensor->shape[tensor->rank++] = axis;
        take(rest, "L");
        if (!take(rest, ","))
            break;
    }
    return take(rest, ")") || expected("an axis or the shape's end", *rest, error);
}

static const struct {
    const char *key;
    bool (*parse)(td_text *rest, npy_array *array, td_error *error);
} fields[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};
enum { FIELD_COUNT = sizeof fields / sizeof *fields };

static bool parse_dictionary(td_text rest, npy_array *array, td_error *error) {
    bool seen[FIELD_COUNT] = {0};
    if (!take(&rest, "{"))
        return expected("a dictionary", rest, error);
    for (td_text key; take_string(&rest, &key);) {
        size_t i = 0;
        while (i < FIELD_COUNT && !td_text_is(key, fields[i].key))
            i++;
        if (i == FIELD_COUNT || !take(&rest, ":"))
            return expected("descr, fortran_order or shape, and a colon", key, error);
        if (!fields[i].parse(&rest, array, error))
            return false;
        seen[i] = true;
        if (!take(&rest, ","))
            break;
    }
    if (!take(&rest, "}"))
        return expected("the dictionary's end", rest, error);
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (!seen[i])
            return malformed(error, "damaged .npy header: it has no %s", fields[i].key);
    }
    return true;
}

static bool find_dictionary(const unsigned char *bytes, size_t size, td_text *dictionary,
                            td_error *error) {
    if (size < MAGIC_BYTES || memcmp(bytes, NPY_MAGIC, MAGIC_BYTES) != 0)
        return malformed(error, "not a .npy file");
    if (size < LENGTH_OFFSET + sizeof(uint32_t))
        return malformed(error, "cut off in its header");
    int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return malformed(error, "its .npy format version is %d; 1 to 3 are known", version);
    size_t length_bytes = version == 1 ? 2 : 4, start = LENGTH_OFFSET + length_bytes, length = 0;
    for (size_t i = 0; i < length_bytes; i++)
        length |= (size_t)bytes[LENGTH_OFFSET + i] << (8 * i);
    if (length > size - start)
        return malformed(error, "cut off in its header");
    *dictionary = (td_text){(const char *)bytes + start, length};
    return true;
}

bool npy_parse(const void *bytes, size_t size, npy_array *array, td_error *error) {
    *array = (npy_array){0};
    td_text dictionary;
    if (!find_dictionary(bytes, size, &dictionary, error) ||
        !parse_dictionary(dictionary, array, error) || !td_tensor_check(&array->tensor, error))
        return false;
    array->elements = (const unsigned char *)dictionary.bytes + dictionary.length;
    size_t present = size - (size_t)(array->elements - (const unsigned char *)bytes);
    /* Bytes after the elements are ignored, as numpy.load ignores them. */
    if (present < td_tensor_bytes(&array->tensor))
        return malformed(error, "cut off: %s %s takes %zu bytes, and only %zu follow the header",
                         td_dtype_name(array->tensor.dtype), td_shape_phrase(&array->tensor).string,
                         td_tensor_bytes(&array->tensor), present);
    return true;
}

static void copy_transposed(const npy_array *array, void *to) {
    td_tensor tensor = array->tensor;
    int64_t strides[TD_MAX_RANK] = {0};
    for (int axis = 0; axis < tensor.rank; axis++)
        strides[axis] = td_axes_count(&tensor, 0, axis);
    tensor.data = to;
    elements_gather(&tensor, array->elements, strides);
}

static void swap_bytes(unsigned char *elements, size_t bytes, size_t size) {
    for (size_t at = 0; at < bytes; at += size) {
        uint64_t bits = 0;
        memcpy(&bits, elements + at, size);
        bits = __builtin_bswap64(bits) >> (8 * (sizeof bits - size));
        memcpy(elements + at, &bits, size);
    }
}

void npy_copy(const npy_array *array, void *to) {
    size_t bytes = td_tensor_bytes(&array->tensor);
    if (array->fortran_order)
        copy_transposed(array, to);
    else if (bytes > 0)
        memcpy(to, array->elements, bytes);
    if (array->big_endian)
        swap_bytes(to, bytes, td_dtype_size(array->tensor.dtype));
}

npy_header npy_header_of(const td_tensor *tensor) {
    enum { START = LENGTH_OFFSET + 2 };
    npy_header header = {NPY_MAGIC "\1", 0};
    td_phrase shape = td_shape_phrase(tensor);
    int length =
        snprintf(header.bytes + START, sizeof header.bytes - START,
                 "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                 td_dtype_size(tensor->dtype) == 1 ? '|' : '<', type_codes[tensor->dtype],
                 (int)strlen(shape.string) - 2, shape.string + 1, tensor->rank == 1 ? "," : "");
    size_t end = START + (size_t)length;
    header.size = (end / ALIGNMENT + 1) * ALIGNMENT;
    memset(header.bytes + end, ' ', header.size - end);
    header.bytes[header.size - 1] = '\n';
    header.bytes[LENGTH_OFFSET] = (char)((header.size - START) & 0xff);
    header.bytes[LENGTH_OFFSET + 1] = (char)((header.size - START) >> 8);
    return header;
}
