#include "client/lib/value.h"

#include "proto/message.h"

#include <string.h>

static const td_value nil = {.key = "", .text = ""};

const td_value *td_member(const td_value *map, const char *key) {
    for (size_t i = 0; map->type == TD_MAP && i < map->count; i++) {
        if (strcmp(map->items[i].key, key) == 0)
            return &map->items[i];
    }
    return &nil;
}

const td_tensor *td_result_of(const td_reply *reply, const char *name) {
    for (size_t i = 0; i < reply->result_count; i++) {
        if (strcmp(reply->results[i].name, name) == 0)
            return &reply->results[i].tensor;
    }
    return NULL;
}

static uint32_t item_count(const msgpack_object *object) {
    if (object->type == MSGPACK_OBJECT_MAP)
        return object->via.map.size;
    return object->type == MSGPACK_OBJECT_ARRAY ? object->via.array.size : 0;
}

static const msgpack_object *item_at(const msgpack_object *object, uint32_t index) {
    return object->type == MSGPACK_OBJECT_MAP ? &object->via.map.ptr[index].val
                                              : &object->via.array.ptr[index];
}

typedef struct {
    size_t values, text_bytes;
} value_size;

/* The scanner has bounded the depth. */
static void measure(const msgpack_object *object, value_size *total) {
    td_text text;
    if (td_read_text(object, &text))
        total->text_bytes += text.length + 1;
    total->values += item_count(object);
    for (uint32_t i = 0; i < item_count(object); i++) {
        if (object->type == MSGPACK_OBJECT_MAP)
            measure(&object->via.map.ptr[i].key, total);
        measure(item_at(object, i), total);
    }
}

typedef struct {
    td_value *values;
    char *text;
} value_arena;

const char *td_copy_text(td_text text, char **space) {
    char *string = *space;
    if (text.length > 0)
        memcpy(string, text.bytes, text.length);
    string[text.length] = '\0';
    *space += text.length + 1;
    return string;
}

static void copy_scalar(const msgpack_object *object, td_value *value) {
    switch (object->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        value->type = TD_BOOL;
        value->integer = object->via.boolean;
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        value->type = TD_INT;
        value->integer = object->via.u64 > INT64_MAX ? INT64_MAX : (int64_t)object->via.u64;
        value->real = (double)object->via.u64;
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        value->type = TD_INT;
        value->integer = object->via.i64;
        value->real = (double)object->via.i64;
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        value->type = TD_FLOAT;
        value->real = object->via.f64;
        break;
    default:
        break;
    }
}

static void copy(const msgpack_object *object, td_value *value, value_arena *space) {
    *value = nil;
    td_text text;
    bool is_map = object->type == MSGPACK_OBJECT_MAP;
    if (td_read_text(object, &text)) {
        value->type = TD_TEXT;
        value->text = td_copy_text(text, &space->text);
        value->count = text.length;
    } else if (is_map || object->type == MSGPACK_OBJECT_ARRAY) {
        td_value *items = space->values;
        value->type = is_map ? TD_MAP : TD_LIST;
        value->items = items;
        value->count = item_count(object);
        space->values += value->count;
        for (uint32_t i = 0; i < value->count; i++) {
            copy(item_at(object, i), &items[i], space);
            if (is_map && td_read_text(&object->via.map.ptr[i].key, &text))
                items[i].key = td_copy_text(text, &space->text);
        }
    } else {
        copy_scalar(object, value);
    }
}

bool td_value_copy(const msgpack_object *object, td_value *value, td_buffer *storage) {
    value_size total = {0};
    measure(object, &total);
    size_t value_bytes = total.values * sizeof(td_value);
    if (!td_buffer_renew(storage, value_bytes + total.text_bytes))
        return false;
    copy(object, value, &(value_arena){(td_value *)storage->bytes, storage->bytes + value_bytes});
    return true;
}
