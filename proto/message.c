#include "proto/message.h"

#include <inttypes.h>

bool td_read_text(const msgpack_object *object, td_text *text) {
    if (object && object->type == MSGPACK_OBJECT_STR)
        *text = (td_text){object->via.str.ptr, object->via.str.size};
    else if (object && object->type == MSGPACK_OBJECT_BIN)
        *text = (td_text){object->via.bin.ptr, object->via.bin.size};
    else
        return false;
    return true;
}

static bool is_float(const msgpack_object *object) {
    return object->type == MSGPACK_OBJECT_FLOAT32 || object->type == MSGPACK_OBJECT_FLOAT64;
}

bool td_read_unsigned(const msgpack_object *object, uint64_t *number) {
    if (object && object->type == MSGPACK_OBJECT_POSITIVE_INTEGER) {
        *number = object->via.u64;
        return true;
    }
    if (!object || !is_float(object) || !(object->via.f64 >= 0 && object->via.f64 < 0x1p64))
        return false;
    *number = (uint64_t)object->via.f64;
    return (double)*number == object->via.f64;
}

const msgpack_object *td_map_find(const msgpack_object *map, const char *key) {
    if (!map || map->type != MSGPACK_OBJECT_MAP)
        return NULL;
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[i];
        td_text name;
        if (td_read_text(&entry->key, &name) && td_text_is(name, key))
            return entry->val.type == MSGPACK_OBJECT_NIL ? NULL : &entry->val;
    }
    return NULL;
}

const char *td_object_kind(const msgpack_object *object) {
    static const char *const kinds[] = {
        [MSGPACK_OBJECT_NIL] = "nil",
        [MSGPACK_OBJECT_BOOLEAN] = "a boolean",
        [MSGPACK_OBJECT_POSITIVE_INTEGER] = "an integer",
        [MSGPACK_OBJECT_NEGATIVE_INTEGER] = "a negative integer",
        [MSGPACK_OBJECT_FLOAT32] = "a float",
        [MSGPACK_OBJECT_FLOAT64] = "a float",
        [MSGPACK_OBJECT_STR] = "text",
        [MSGPACK_OBJECT_BIN] = "bytes",
        [MSGPACK_OBJECT_ARRAY] = "a list",
        [MSGPACK_OBJECT_MAP] = "a map",
        [MSGPACK_OBJECT_EXT] = "an extension value",
    };
    return object ? kinds[object->type] : "nothing";
}

static bool read_id(const msgpack_object *object, uint32_t *id, td_error *error) {
    uint64_t number;
    if (!td_read_unsigned(object, &number) || number > UINT32_MAX)
        return td_fail(error, TD_PROTOCOL, "expected an id from 0 to 2^32 - 1, got %s",
                       td_object_kind(object));
    *id = (uint32_t)number;
    return true;
}

static bool read_call(const msgpack_object *items, td_envelope *envelope, td_error *error) {
    envelope->params = &items[1];
    return td_read_text(&items[0], &envelope->name) ||
           td_fail(error, TD_PROTOCOL, "expected a method's name, got %s",
                   td_object_kind(&items[0]));
}

bool td_read_envelope(const msgpack_object *message, td_envelope *envelope, td_error *error) {
    uint32_t count = message->type == MSGPACK_OBJECT_ARRAY ? message->via.array.size : 0;
    const msgpack_object *items = count ? message->via.array.ptr : NULL;
    uint64_t kind;
    if (!td_read_unsigned(items, &kind) || kind > TD_NOTIFICATION ||
        count != (kind == TD_NOTIFICATION ? 3 : 4))
        return td_fail(error, TD_PROTOCOL,
                       "expected [0, id, method, params], [1, id, error, result] or "
                       "[2, name, params]");
    *envelope = (td_envelope){.kind = (td_message_kind)kind};
    if (kind == TD_NOTIFICATION)
        return read_call(&items[1], envelope, error);
    if (!read_id(&items[1], &envelope->id, error))
        return false;
    if (kind == TD_REQUEST)
        return read_call(&items[2], envelope, error);
    envelope->error = items[2].type == MSGPACK_OBJECT_NIL ? NULL : &items[2];
    envelope->result = &items[3];
    return true;
}

static bool read_axis(const msgpack_object *object, int64_t *axis, td_error *error) {
    uint64_t length = 0;
    bool whole = td_read_unsigned(object, &length);
    if (whole ? length > (uint64_t)TD_MAX_COUNT : is_float(object) && object->via.f64 >= 0x1p64)
        return td_fail(error, TD_TOO_LARGE, "an axis of the shape is over the limit of 2^40");
    if (!whole)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "expected a shape of whole numbers, 0 or more, got %s in it",
                       td_object_kind(object));
    *axis = (int64_t)length;
    return true;
}

bool td_read_tensor_head(const msgpack_object *dtype, const msgpack_object *shape,
                         td_tensor *tensor, td_error *error) {
    *tensor = (td_tensor){0};
    td_text name;
    if (!td_read_text(dtype, &name))
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a dtype's name, got %s",
                       td_object_kind(dtype));
    if (!td_dtype_parse(name, &tensor->dtype, error))
        return false;
    if (!shape || shape->type != MSGPACK_OBJECT_ARRAY)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a list for the shape, got %s",
                       td_object_kind(shape));
    if (shape->via.array.size > TD_MAX_RANK)
        return td_fail(error, TD_INVALID_ARGUMENT, "a shape has 0 to %d axes, got %" PRIu32,
                       TD_MAX_RANK, shape->via.array.size);
    tensor->rank = (int)shape->via.array.size;
    for (int i = 0; i < tensor->rank; i++) {
        if (!read_axis(&shape->via.array.ptr[i], &tensor->shape[i], error))
            return false;
    }
    return td_tensor_check(tensor, error);
}

void td_write_text(msgpack_packer *packer, td_text text) {
    msgpack_pack_str(packer, text.length);
    msgpack_pack_str_body(packer, text.bytes, text.length);
}

void td_write_string(msgpack_packer *packer, const char *string) {
    td_write_text(packer, td_text_of(string));
}

void td_write_tensor_head(msgpack_packer *packer, const td_tensor *tensor, size_t more_keys) {
    msgpack_pack_map(packer, 2 + more_keys);
    td_write_string(packer, "dtype");
    td_write_string(packer, td_dtype_name(tensor->dtype));
    td_write_string(packer, "shape");
    msgpack_pack_array(packer, (size_t)tensor->rank);
    for (int i = 0; i < tensor->rank; i++)
        msgpack_pack_int64(packer, tensor->shape[i]);
}

void td_write_shared_tensor(msgpack_packer *packer, const td_tensor *tensor, uint64_t region,
                            uint64_t offset) {
    td_write_tensor_head(packer, tensor, 2);
    td_write_string(packer, "region");
    msgpack_pack_uint64(packer, region);
    td_write_string(packer, "offset");
    msgpack_pack_uint64(packer, offset);
}
