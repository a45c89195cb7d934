/* Text from the other end of a socket, and how to show it safely. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Not terminated, and possibly not UTF-8. */
typedef struct {
    const char *bytes;
    size_t length;
} td_text;

/* A short string by value, so that `td_quote(text).string` can be an argument of printf. */
typedef struct {
    char string[200];
} td_phrase;

td_text td_text_of(const char *string);
bool td_text_is(td_text text, const char *string);
bool td_text_is_utf8(td_text text);

/* Whether every connection sees the tensor that is stored under this name. */
bool td_name_is_public(td_text name);

/* Some editors start a UTF-8 file with a byte order mark. 0 if the string has none. */
size_t td_mark_length(const char *string);

/* Orders by bytes, as strcmp does. */
int td_text_compare(td_text a, td_text b);

/* Copies as much of the text as fits into a string of `capacity` bytes, with control characters and
 * whatever is not UTF-8 written as \xNN. Returns how many bytes of the text that took. */
size_t td_escape(td_text text, char *string, size_t capacity);

/* The text escaped, cut short and in double quotes: fit for a message or a log. */
td_phrase td_quote(td_text text);

/* A path, escaped. Of a long one it keeps the end, which says more than the start. */
td_phrase td_path_phrase(const char *path);

/* Adds a name to a list such as "rows, columns". One that has no room for a name ends in "...". */
void td_list_append(td_phrase *list, const char *name);

/* A number of bytes for people, such as "640 B" or "44.6 MiB". */
td_phrase td_size_phrase(double bytes);
