#include "proto/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define CODE_NAME(constant, name) [constant] = (name),
static const char *const code_names[] = {TD_CODES(CODE_NAME)};
enum { CODE_COUNT = sizeof code_names / sizeof *code_names };

const char *td_code_name(td_code code) {
    return (size_t)code < CODE_COUNT ? code_names[code] : "unknown";
}

bool td_code_parse(td_text name, td_code *code) {
    for (size_t i = 0; i < CODE_COUNT; i++) {
        if (td_text_is(name, code_names[i])) {
            *code = (td_code)i;
            return true;
        }
    }
    return false;
}

/* Cutting a message to its buffer may have split the last character. */
static void drop_split_character(char *message, size_t capacity) {
    size_t length = strlen(message);
    if (length + 1 < capacity)
        return;
    while (length > 0 && (message[length - 1] & 0x80))
        message[--length] = '\0';
}

void td_error_set(td_error *error, td_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    drop_split_character(error->message, sizeof error->message);
    error->code = code;
}

void td_error_prefix(td_error *error, const char *format, ...) {
    td_error cause = *error;
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    td_error_set(error, cause.code, "%s%s", context, cause.message);
}
