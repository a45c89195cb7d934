#include "client/tools/format.h"

#include <inttypes.h>
#include <string.h>

const char *format_text(const char *text) {
    size_t capacity = (strlen(text) + 1) * sizeof "\\xff";
    char *escaped = arena_allocate(capacity, 1);
    td_escape(td_text_of(text), escaped, capacity);
    return escaped;
}

/* The arena is zeroed, so the string has its terminator already. */
const char *format_json(const char *text) {
    const char *from = format_text(text);
    char *json = arena_allocate(2 * strlen(from) + sizeof "\"\"", 1), *to = json;
    for (*to++ = '"'; *from; *to++ = *from++) {
        if (*from == '"' || *from == '\\')
            *to++ = '\\';
    }
    *to = '"';
    return json;
}

const char *format_value(const td_value *value) {
    if (value->type == TD_INT)
        return arena_print("%" PRId64, value->integer);
    if (value->type == TD_FLOAT)
        return arena_print("%g", value->real);
    if (value->type == TD_BOOL)
        return value->integer ? "true" : "false";
    if (value->type != TD_LIST)
        return value->type == TD_NIL ? "?" : format_text(value->text);
    const char *items = "";
    for (size_t i = 0; i < value->count; i++)
        items = arena_print("%s%s%s", items, i ? ", " : "", format_value(&value->items[i]));
    return arena_print("[%s]", items);
}

const char *format_head(const td_value *tensor) {
    return arena_print("%s %s", format_value(td_member(tensor, "dtype")),
                       format_value(td_member(tensor, "shape")));
}
