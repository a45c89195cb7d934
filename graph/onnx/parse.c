/* protobuf-c recurses without a limit, copies every field, and reads its input twice. So it is
 * given a private copy of the file, which has a bounded nesting, only the fields of onnx.proto, and
 * the positions of weights in place of their elements. */
#include "graph/onnx/stages.h"

#include <string.h>

enum {
    LENGTH_BYTES = 5, /* of a length in the copy, which is padded so as to be filled in later */
    VARINT_BYTES = 10,
    FIRST_CAPACITY = 16 << 10,
    MAX_COPY_BYTES = INT32_MAX, /* protobuf's own limit on a message */
};

typedef struct {
    const uint8_t *next, *end;
} cursor;

typedef struct {
    uint64_t number;
    ProtobufCWireType wire_type;
    uint64_t varint;
    cursor body;            /* of any other wire type */
    uint64_t missing_bytes; /* of one that reaches past the end of its message */
} wire_field;

struct copier {
    struct loader *loader;
    uint8_t *bytes;
    size_t size, capacity;
    size_t nodes;
    int open_graphs;
};

static bool read_varint(cursor *input, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 7 * VARINT_BYTES && input->next < input->end; shift += 7) {
        uint8_t byte = *(const volatile uint8_t *)input->next++;
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool read_field(cursor *input, wire_field *field) {
    uint64_t tag, length;
    if (!read_varint(input, &tag) || tag >> 3 == 0 || tag > UINT32_MAX)
        return false;
    *field = (wire_field){tag >> 3, (ProtobufCWireType)(tag & 7)};
    switch (field->wire_type) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        return read_varint(input, &field->varint);
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        length = 4;
        break;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        length = 8;
        break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        if (!read_varint(input, &length))
            return false;
        break;
    default:
        return false;
    }
    if (length > (size_t)(input->end - input->next)) {
        field->missing_bytes = length - (size_t)(input->end - input->next);
        return false;
    }
    field->body = (cursor){input->next, input->next + length};
    input->next += length;
    return true;
}

static bool reserve(struct copier *copier, size_t bytes) {
    if (copier->bytes && bytes <= copier->capacity - copier->size)
        return true;
    if (bytes > MAX_COPY_BYTES - copier->size)
        return td_fail(copier->loader->error, TD_TOO_LARGE,
                       "the model is over the limit of 2 GiB, not counting its weights");
    struct allocator *allocator = copier->loader->scratch.allocator;
    size_t capacity =
        (size_t)clamp((int64_t)(copier->size + bytes) * 3 / 2, FIRST_CAPACITY, MAX_COPY_BYTES);
    uint8_t *grown = allocator->take(allocator, capacity);
    if (!grown)
        return loader_lacks_memory(copier->loader);
    if (copier->bytes) {
        memcpy(grown, copier->bytes, copier->size);
        allocator->release(allocator, copier->bytes, copier->capacity);
    }
    copier->bytes = grown;
    copier->capacity = capacity;
    return true;
}

/* Returns the bytes written: `least`, or as many more as the number needs. */
static size_t write_varint(uint8_t *bytes, uint64_t number, size_t least) {
    size_t count = 0;
    for (; number >= 0x80 || count + 1 < least; number >>= 7)
        bytes[count++] = (uint8_t)(number | 0x80);
    bytes[count] = (uint8_t)number;
    return count + 1;
}

static void put_varint(struct copier *copier, uint64_t number) {
    copier->size += write_varint(copier->bytes + copier->size, number, 1);
}

static bool put_field(struct copier *copier, const wire_field *field) {
    size_t length = (size_t)(field->body.end - field->body.next);
    if (!reserve(copier, length + (size_t)2 * VARINT_BYTES))
        return false;
    put_varint(copier, field->number << 3 | field->wire_type);
    if (field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
        put_varint(copier, field->varint);
    if (field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        put_varint(copier, length);
    if (length)
        memcpy(copier->bytes + copier->size, field->body.next, length);
    copier->size += length;
    return true;
}

static bool put_position(struct copier *copier, const wire_field *field) {
    const uint8_t *file = copier->loader->source->data;
    uint64_t position[] = {(uint64_t)(field->body.next - file),
                           (uint64_t)(field->body.end - field->body.next)};
    cursor body = {(const uint8_t *)position, (const uint8_t *)position + sizeof position};
    return put_field(
        copier, &(wire_field){field->number, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, .body = body});
}

static bool fail_field(struct copier *copier, const ProtobufCFieldDescriptor *known,
                       const char *fault) {
    return td_fail(copier->loader->error, TD_INVALID_ARGUMENT,
                   "not a valid ONNX file: a field \"%s\" %s", known->name, fault);
}

static bool copy_message(struct copier *copier, const ProtobufCMessageDescriptor *type,
                         cursor input);

/* Every cycle of onnx.proto's messages passes through a graph, so this bounds the recursion. */
static bool put_message(struct copier *copier, const ProtobufCMessageDescriptor *type,
                        const wire_field *field) {
    int graphs = type == &onnx__graph__descriptor;
    if (copier->open_graphs + graphs > 1 + MAX_NESTING)
        return loader_too_deep(copier->loader);
    if (type == &onnx__node__descriptor && !loader_count_node(copier->loader, &copier->nodes))
        return false;
    if (!reserve(copier, VARINT_BYTES + LENGTH_BYTES))
        return false;
    put_varint(copier, field->number << 3 | field->wire_type);
    size_t start = copier->size += LENGTH_BYTES;
    copier->open_graphs += graphs;
    if (!copy_message(copier, type, field->body))
        return false;
    copier->open_graphs -= graphs;
    write_varint(copier->bytes + start - LENGTH_BYTES, copier->size - start, LENGTH_BYTES);
    return true;
}

static bool copy_field(struct copier *copier, const ProtobufCFieldDescriptor *known,
                       const wire_field *field) {
    bool has_length = field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    size_t length = (size_t)(field->body.end - field->body.next);
    switch (known->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return has_length ? put_message(copier, known->descriptor, field)
                          : fail_field(copier, known, "is no message");
    case PROTOBUF_C_TYPE_FIXED64:
        return field->body.next ? put_position(copier, field)
                                : fail_field(copier, known, "holds an integer");
    case PROTOBUF_C_TYPE_STRING:
        return put_field(copier, field) &&
               (!memchr(copier->bytes + copier->size - length, 0, length) ||
                fail_field(copier, known, "has a zero byte"));
    default:
        return put_field(copier, field);
    }
}

/* Every writer starts a model with its ir_version. `rest` is what is left after the bad field. */
static bool fail_unreadable(const struct copier *copier, const wire_field *field, cursor rest,
                            size_t offset) {
    enum { IR_VERSION_TAG = 0x08 };
    const model_source *source = copier->loader->source;
    const uint8_t *start = source->data;
    bool is_cut = *start == IR_VERSION_TAG && rest.end == start + source->bytes &&
                  (field->missing_bytes > 0 || rest.next == rest.end);
    if (is_cut && field->missing_bytes < TD_MAX_COUNT)
        return td_fail(copier->loader->error, TD_INVALID_ARGUMENT,
                       "the file is cut short: it has %zu bytes, and should have %zu or more",
                       source->bytes, source->bytes + (field->missing_bytes ?: 1));
    return td_fail(copier->loader->error, TD_INVALID_ARGUMENT,
                   "not an ONNX file, or a damaged one: no valid field at byte %zu", offset);
}

static bool copy_message(struct copier *copier, const ProtobufCMessageDescriptor *type,
                         cursor input) {
    uint64_t seen = 0;
    while (input.next < input.end) {
        wire_field field = {0};
        size_t offset = (size_t)(input.next - (const uint8_t *)copier->loader->source->data);
        if (loader_stopped(copier->loader))
            return false;
        if (!read_field(&input, &field))
            return fail_unreadable(copier, &field, input, offset);
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(type, (unsigned)field.number);
        if (!known)
            continue;
        if (!copy_field(copier, known, &field))
            return false;
        /* protobuf-c would merge repeats of a single message, in quadratic time. */
        if (known->type == PROTOBUF_C_TYPE_MESSAGE && known->label != PROTOBUF_C_LABEL_REPEATED) {
            uint64_t bit = UINT64_C(1) << (known - type->fields);
            if (seen & bit)
                return fail_field(copier, known, "comes twice");
            seen |= bit;
        }
    }
    return true;
}

static void *take_for_protobuf(void *loader, size_t bytes) {
    return loader_scratch(loader, bytes, 1);
}

static void free_for_protobuf(void *loader, void *piece) {
    (void)loader;
    (void)piece;
}

static bool unpack(const struct copier *copier) {
    struct loader *loader = copier->loader;
    ProtobufCAllocator allocator = {take_for_protobuf, free_for_protobuf, loader};
    loader->file = onnx__model__unpack(&allocator, copier->size, copier->bytes);
    if (loader->error->code != TD_OK)
        return false;
    if (!loader->file)
        return td_fail(loader->error, TD_INVALID_ARGUMENT,
                       "not a valid ONNX file: a field has the wrong type");
    if (!loader->file->graph)
        return td_fail(loader->error, TD_INVALID_ARGUMENT, "not an ONNX model: it has no graph");
    loader->effort_left += EFFORT_PER_BYTE * copier->size;
    return true;
}

bool onnx_parse(struct loader *loader) {
    static const char pointer[] = "version https://git-lfs";
    const uint8_t *bytes = loader->source->data;
    size_t size = loader->source->bytes;
    if (size == 0)
        return td_fail(loader->error, TD_INVALID_ARGUMENT, "not an ONNX file: it is empty");
    if (size >= sizeof pointer && memcmp(bytes, pointer, sizeof pointer - 1) == 0)
        return td_fail(loader->error, TD_INVALID_ARGUMENT,
                       "not an ONNX file, but a Git LFS pointer to one: run git lfs pull");
    struct copier copier = {loader};
    bool parsed = copy_message(&copier, &onnx__model__descriptor, (cursor){bytes, bytes + size}) &&
                  unpack(&copier);
    if (copier.bytes)
        loader->scratch.allocator->release(loader->scratch.allocator, copier.bytes,
                                           copier.capacity);
    return parsed;
}
