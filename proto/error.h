/* Making errors. A function that can fail returns false, or NULL, and fills in a td_error. */
#pragma once

#include "proto/text.h"
#include "proto/types.h"

#define TD_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void td_error_set(td_error *error, td_code code, const char *format, ...) TD_PRINTF(3);

/* For `return td_fail(error, code, format, ...)`. As a macro, it shows analysers the false. */
#define td_fail(...) (td_error_set(__VA_ARGS__), false)

/* Puts context, such as "step 3: ", in front of an error's message. */
void td_error_prefix(td_error *error, const char *format, ...) TD_PRINTF(2);

/* Puts "KEY: " before the message, and returns false. */
#define td_blame(key, error) (td_error_prefix(error, "%s: ", key), false)

enum { TD_CODE_END = TD_UNSUPPORTED + 1 };

/* Whether the daemon sends this error code, as opposed to a client making it. */
static inline bool td_code_is_sent(td_code code) {
    return (code > TD_OK && code <= TD_PROTOCOL) || code == TD_UNSUPPORTED;
}

/* False if no code has that name. */
bool td_code_parse(td_text name, td_code *code);
