#include "server/wire/decode.h"

#include "server/base/units.h"
#include "server/memory/store.h"

#include <inttypes.h>
#include <stdlib.h>

/* Makes a message of the elements that the start holds whole. A name too long for it is empty. */
static bool unpack_dropped(const struct message *message, msgpack_zone *zone,
                           msgpack_object *root) {
    enum { ARRAY_16 = 0xdc, ARRAY_32 = 0xdd, ELEMENTS = 4 };
    msgpack_object *items = msgpack_zone_malloc(zone, ELEMENTS * sizeof *items);
    if (!items)
        return false;
    uint8_t tag = (uint8_t)message->bytes[0];
    size_t offset = tag == ARRAY_32 ? 5 : tag == ARRAY_16 ? 3 : 1;
    bool readable = true;
    for (size_t i = 0; i < ELEMENTS; i++) {
        readable = readable && msgpack_unpack(message->bytes, message->length, &offset, zone,
                                              &items[i]) > MSGPACK_UNPACK_CONTINUE;
        if (!readable)
            items[i] = (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {0, ""}};
    }
    uint64_t kind;
    bool is_notification = td_read_unsigned(items, &kind) && kind == TD_NOTIFICATION;
    *root = (msgpack_object){MSGPACK_OBJECT_ARRAY, {.array = {ELEMENTS - is_notification, items}}};
    return true;
}

bool decode_envelope(const struct message *message, msgpack_zone *zone, td_envelope *envelope,
                     td_error *error) {
    msgpack_zone_clear(zone);
    msgpack_object root;
    bool unpacked = message->dropped_length ? unpack_dropped(message, zone, &root)
                                            : msgpack_unpack(message->bytes, message->length, NULL,
                                                             zone, &root) == MSGPACK_UNPACK_SUCCESS;
    if (!unpacked) /* The scanner has passed it, so nothing else can be wrong. */
        return td_fail(error, TD_OVERLOADED, "no memory to decode a message");
    if (!td_read_envelope(&root, envelope, error))
        return false;
    if (message->dropped_length)
        envelope->params = NULL;
    return envelope->kind != TD_RESPONSE ||
           td_fail(error, TD_PROTOCOL, "expected a request, got a response");
}

size_t decode_id(td_text bytes, uint32_t *id) {
    enum { ARRAY_OF_4 = 0x94, FIXINT_END = 0x80, UINT_8 = 0xcc, UINT_32 = 0xce, LONGEST = 7 };
    const uint8_t *start = (const uint8_t *)bytes.bytes;
    if (bytes.length <= LONGEST || start[0] != ARRAY_OF_4 || start[1] != TD_REQUEST)
        return 0;
    *id = start[2];
    if (start[2] < FIXINT_END)
        return 3;
    if (start[2] < UINT_8 || start[2] > UINT_32)
        return 0;
    size_t end = 3 + (1U << (start[2] - UINT_8));
    *id = 0;
    for (size_t i = 3; i < end; i++)
        *id = *id << 8 | start[i];
    return end;
}

static bool is_absent(const msgpack_object *object) {
    return !object || object->type == MSGPACK_OBJECT_NIL;
}

bool decode_map(const msgpack_object *object, const char *what, msgpack_object_map *map,
                td_error *error) {
    *map = (msgpack_object_map){0};
    /* Lua and PHP cannot tell an empty map from an empty list. */
    if (is_absent(object) || (object->type == MSGPACK_OBJECT_ARRAY && object->via.array.size == 0))
        return true;
    if (object->type != MSGPACK_OBJECT_MAP)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a map for %s, got %s", what,
                       td_object_kind(object));
    *map = object->via.map;
    return true;
}

bool entry_is_present(const msgpack_object_kv *entry) {
    return !is_absent(&entry->val);
}

bool decode_key(const msgpack_object_kv *entry, td_text *key, td_error *error) {
    return td_read_text(&entry->key, key) ||
           td_fail(error, TD_INVALID_ARGUMENT, "expected text for a key, got %s",
                   td_object_kind(&entry->key));
}

static bool refuse_key(td_text key, const char *what, const char *const *keys, td_error *error) {
    td_phrase known = {""};
    for (size_t i = 0; keys[i]; i++)
        td_list_append(&known, keys[i]);
    return td_fail(error, TD_INVALID_ARGUMENT, "unknown key %s in %s; expected %s",
                   td_quote(key).string, what, keys[0] ? known.string : "none");
}

bool decode_fields(const msgpack_object *object, const char *what, const char *const *keys,
                   const msgpack_object **fields, td_error *error) {
    for (size_t i = 0; keys[i]; i++)
        fields[i] = NULL;
    msgpack_object_map map;
    if (!decode_map(object, what, &map, error))
        return false;
    for (size_t entry = 0; entry < map.size; entry++) {
        td_text key;
        if (!entry_is_present(&map.ptr[entry]))
            continue;
        if (!decode_key(&map.ptr[entry], &key, error))
            return false;
        size_t i = 0;
        while (keys[i] && !td_text_is(key, keys[i]))
            i++;
        if (!keys[i])
            return refuse_key(key, what, keys, error);
        if (fields[i])
            return td_fail(error, TD_INVALID_ARGUMENT, "%s is given twice in %s", keys[i], what);
        fields[i] = &map.ptr[entry].val;
    }
    return true;
}

static attribute decode_scalar(const msgpack_object *object) {
    td_text text;
    if (td_read_text(object, &text))
        return (attribute){.kind = ATTRIBUTE_TEXT, .text = text};
    switch (object ? object->type : MSGPACK_OBJECT_NIL) {
    case MSGPACK_OBJECT_BOOLEAN:
        return (attribute){.kind = ATTRIBUTE_BOOL, .flag = object->via.boolean};
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return attribute_of_unsigned(object->via.u64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return attribute_of_signed(object->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return attribute_of_double(object->via.f64);
    default:
        return (attribute){.kind = ATTRIBUTE_OTHER, .description = td_object_kind(object)};
    }
}

attribute decode_attribute(const msgpack_object *object, double *items) {
    if (!object || object->type != MSGPACK_OBJECT_ARRAY)
        return decode_scalar(object);
    attribute numbers = {.kind = ATTRIBUTE_LIST, .list = {object->via.array.size, items}};
    for (size_t i = 0; i < numbers.list.count; i++) {
        attribute item = decode_scalar(&object->via.array.ptr[i]);
        if (item.kind != ATTRIBUTE_NUMBER)
            return (attribute){.kind = ATTRIBUTE_OTHER,
                               .description = "a list that is not of numbers"};
        items[i] = item.number;
    }
    return numbers;
}

static bool decode_integer(const msgpack_object *object, const char *key, int64_t least,
                           int64_t *integer, td_error *error) {
    attribute given = decode_scalar(object);
    return attribute_to_integer(&given, least, integer, error) || td_blame(key, error);
}

bool decode_count(const msgpack_object *object, const char *key, int64_t least, uint64_t *count,
                  td_error *error) {
    int64_t integer;
    if (!decode_integer(object, key, least, &integer, error))
        return false;
    *count = (uint64_t)integer;
    return true;
}

bool decode_name(const msgpack_object *object, const char *key, td_text *name, td_error *error) {
    if (!td_read_text(object, name))
        td_error_set(error, TD_INVALID_ARGUMENT, "expected a name, got %s", td_object_kind(object));
    else if (name->length == 0 || name->length > MAX_NAME_BYTES)
        td_error_set(error, TD_INVALID_ARGUMENT, "a name has 1 to %d bytes, got %zu",
                     MAX_NAME_BYTES, name->length);
    else if (!td_text_is_utf8(*name))
        td_error_set(error, TD_INVALID_ARGUMENT, "a name is UTF-8, got %s", td_quote(*name).string);
    else
        return true;
    return td_blame(key, error);
}

bool decode_only_argument(const msgpack_object *args, const char *key, const msgpack_object **field,
                          td_error *error) {
    return decode_fields(args, "args", (const char *const[]){key, NULL}, field, error);
}

bool decode_flag(const msgpack_object *object, const char *key, bool *flag, td_error *error) {
    if (object && object->type != MSGPACK_OBJECT_BOOLEAN)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: expected true or false, got %s", key,
                       td_object_kind(object));
    if (object)
        *flag = object->via.boolean;
    return true;
}

static bool decode_location(const msgpack_object *region, const msgpack_object *offset,
                            location *place, td_error *error) {
    return decode_count(region, "region", 0, &place->region, error) &&
           decode_count(offset, "offset", 0, &place->offset, error);
}

static bool decode_out(const msgpack_object *object, call_options *options, td_error *error) {
    enum { REGION, OFFSET, SIZE, COUNT };
    static const char *const keys[] = {"region", "offset", "size", NULL};
    const msgpack_object *fields[COUNT];
    if (!decode_fields(object, "out", keys, fields, error))
        return false;
    options->out_bytes = UINT64_MAX;
    return (decode_location(fields[REGION], fields[OFFSET], &options->out, error) &&
            (!fields[SIZE] || decode_count(fields[SIZE], "size", 0, &options->out_bytes, error))) ||
           td_blame("out", error);
}

static bool decode_options(const msgpack_object *object, call_options *options, td_error *error) {
    enum { STREAM, OUT, STORE, DRY_RUN, TIMEOUT, PROFILE, COUNT };
    static const char *const keys[] = {"stream",     "out",     "store", "dry_run",
                                       "timeout_ms", "profile", NULL};
    const msgpack_object *fields[COUNT];
    bool stream = false;
    if (!decode_fields(object, "the options", keys, fields, error) ||
        !decode_flag(fields[STREAM], "stream", &stream, error) ||
        !decode_flag(fields[DRY_RUN], "dry_run", &options->dry_run, error) ||
        !decode_flag(fields[PROFILE], "profile", &options->profile, error) ||
        (fields[OUT] && !decode_out(fields[OUT], options, error)) ||
        (fields[STORE] && !decode_name(fields[STORE], "store", &options->store, error)) ||
        (fields[TIMEOUT] &&
         !decode_count(fields[TIMEOUT], "timeout_ms", 1, &options->timeout_ms, error)))
        return false;
    if (stream + !!fields[OUT] + !!fields[STORE] > 1)
        return td_fail(error, TD_INVALID_ARGUMENT, "stream, out and store exclude one another");
    options->delivery = stream          ? DELIVER_STREAM
                        : fields[OUT]   ? DELIVER_OUT
                        : fields[STORE] ? DELIVER_STORE
                                        : DELIVER_INLINE;
    return true;
}

bool decode_params(const msgpack_object *params, bool takes_options, const msgpack_object **args,
                   call_options *options, td_error *error) {
    if (params->type != MSGPACK_OBJECT_ARRAY || params->via.array.size > 2)
        return td_fail(
            error, TD_INVALID_ARGUMENT, "expected params of [], [args] or [args, options], got %s",
            params->type == MSGPACK_OBJECT_ARRAY ? "a longer list" : td_object_kind(params));
    const msgpack_object_array *items = &params->via.array;
    *args = items->size > 0 ? &items->ptr[0] : NULL;
    if (items->size < 2)
        return true;
    static const char *const no_keys[] = {NULL};
    return takes_options
               ? decode_options(&items->ptr[1], options, error)
               : decode_fields(&items->ptr[1], "this method's options", no_keys, NULL, error);
}

/* The stride of an axis of one element, or of an empty tensor, is checked and then ignored. */
static bool decode_strides(const msgpack_object *object, struct operand *tensor, td_error *error) {
    const td_tensor *head = &tensor->view.tensor;
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size != (size_t)head->rank)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "strides: expected a list of %d, one for each axis", head->rank);
    int64_t element_bytes = (int64_t)td_dtype_size(head->dtype);
    bool is_empty = td_tensor_count(head) == 0;
    tensor->reach = (range){0, is_empty ? 0 : element_bytes};
    for (int axis = 0; axis < head->rank; axis++) {
        int64_t stride;
        if (!decode_integer(&object->via.array.ptr[axis], "strides", -TD_MAX_COUNT, &stride, error))
            return false;
        if (is_empty || head->shape[axis] == 1)
            continue;
        int64_t bytes = capped_product(head->shape[axis] - 1, labs(stride) * element_bytes);
        if (bytes > TD_MAX_COUNT * element_bytes)
            return td_fail(error, TD_TOO_LARGE,
                           "strides: axis %d reaches over the limit of 2^40 elements", axis);
        tensor->view.strides[axis] = stride;
        tensor->reach.first -= stride < 0 ? bytes : 0;
        tensor->reach.last += stride > 0 ? bytes : 0;
    }
    tensor->strided = !is_empty && !view_is_row_major(&tensor->view);
    return true;
}

static bool check_data(const struct operand *tensor, td_text data, bool has_strides,
                       td_error *error) {
    const td_tensor *head = &tensor->view.tensor;
    int64_t length = (int64_t)data.length, offset = (int64_t)tensor->location.offset;
    if (!has_strides && length != tensor->reach.last)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected %zu bytes of data for %s %s, got %zu",
                       td_tensor_bytes(head), td_dtype_name(head->dtype),
                       td_shape_phrase(head).string, data.length);
    range used = {offset + tensor->reach.first, offset + tensor->reach.last};
    return (used.first >= 0 && used.last <= length) ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "the strides and the offset reach from byte %" PRId64 " to %" PRId64
                   ", and data has %" PRId64,
                   used.first, used.last, length);
}

static bool decode_tensor_map(const msgpack_object *map, struct operand *tensor, td_text *data,
                              td_error *error) {
    enum { DTYPE, SHAPE, DATA, REGION, OFFSET, STRIDES, COUNT };
    static const char *const keys[] = {"dtype",  "shape",   "data", "region",
                                       "offset", "strides", NULL};
    const msgpack_object *fields[COUNT];
    td_tensor head;
    if (!decode_fields(map, "a tensor", keys, fields, error) ||
        !td_read_tensor_head(fields[DTYPE], fields[SHAPE], &head, error))
        return false;
    tensor->view = view_row_major(&head);
    tensor->reach = (range){0, (int64_t)td_tensor_bytes(&head)};
    if (fields[STRIDES] && !decode_strides(fields[STRIDES], tensor, error))
        return false;
    bool is_shared = fields[REGION] || (fields[OFFSET] && !(fields[STRIDES] && fields[DATA]));
    if (is_shared && fields[DATA])
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a tensor has data, or a region and an offset, not both");
    tensor->kind = is_shared ? TENSOR_SHARED : fields[DATA] ? TENSOR_INLINE : TENSOR_HEAD;
    if (is_shared)
        return decode_location(fields[REGION], fields[OFFSET], &tensor->location, error);
    if (!fields[DATA])
        return true;
    if (!td_read_text(fields[DATA], data))
        return td_fail(error, TD_INVALID_ARGUMENT, "expected bytes for data, got %s",
                       td_object_kind(fields[DATA]));
    return (!fields[OFFSET] ||
            decode_count(fields[OFFSET], "offset", 0, &tensor->location.offset, error)) &&
           check_data(tensor, *data, fields[STRIDES], error);
}

bool decode_tensor(const msgpack_object *object, const char *key, struct operand *tensor,
                   td_text *data, td_error *error) {
    *tensor = (struct operand){.kind = TENSOR_NAMED, .key = key};
    if (td_read_text(object, &tensor->name))
        return decode_name(object, key, &tensor->name, error);
    if (object && object->type == MSGPACK_OBJECT_MAP)
        return decode_tensor_map(object, tensor, data, error) || td_blame(key, error);
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "%s: expected a tensor, as {dtype, shape, data} or a name, got %s", key,
                   td_object_kind(object));
}
