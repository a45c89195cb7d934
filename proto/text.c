#include "proto/text.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { QUOTED_BYTES = 80, PATH_BYTES = 160 };

td_text td_text_of(const char *string) {
    return (td_text){string, strlen(string)};
}

/* Names are short and mostly differ at once, so this beats strlen and memcmp. */
bool td_text_is(td_text text, const char *string) {
    size_t same = 0;
    while (same < text.length && string[same] && string[same] == text.bytes[same])
        same++;
    return same == text.length && !string[same];
}

static size_t prefix_length(td_text text, const char *prefix) {
    size_t length = strlen(prefix);
    return text.length >= length && memcmp(text.bytes, prefix, length) == 0 ? length : 0;
}

bool td_name_is_public(td_text name) {
    return prefix_length(name, "public/") > 0;
}

size_t td_mark_length(const char *string) {
    return prefix_length(td_text_of(string), "\xef\xbb\xbf");
}

int td_text_compare(td_text a, td_text b) {
    size_t common = a.length < b.length ? a.length : b.length;
    int order = common ? memcmp(a.bytes, b.bytes, common) : 0;
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

/* Returns the length of the UTF-8 character at `at`, or 0 if there is none. libc's decoder follows
 * the locale, which a library may not choose. */
static size_t decode(td_text text, size_t at, uint32_t *point) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text.bytes + at;
    *point = bytes[0];
    if (*point < 0x80)
        return 1;
    size_t length = *point >= 0xf8 ? 0 : *point >= 0xf0 ? 4 : *point >= 0xe0 ? 3 : 2;
    if (*point < 0xc0 || length == 0 || length > text.length - at)
        return 0;
    *point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point < least[length] || *point > 0x10ffff || surrogate ? 0 : length;
}

bool td_text_is_utf8(td_text text) {
    uint32_t point;
    for (size_t at = 0, length; at < text.length; at += length) {
        length = decode(text, at, &point);
        if (length == 0)
            return false;
    }
    return true;
}

/* Control characters, and those that are invisible, break a line or reorder the text around them.
 */
static bool is_control(uint32_t point) {
    static const uint32_t ranges[][2] = {
        {0, 0x1f},        {0x7f, 0x9f},     {0xad, 0xad},       {0x61c, 0x61c},
        {0x180e, 0x180e}, {0x200b, 0x200f}, {0x2028, 0x202e},   {0x2060, 0x206f},
        {0xfeff, 0xfeff}, {0xfff9, 0xfffb}, {0xe0000, 0xe007f},
    };
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges && point >= ranges[i][0]; i++) {
        if (point <= ranges[i][1])
            return true;
    }
    return false;
}

size_t td_escape(td_text text, char *string, size_t capacity) {
    size_t at = 0, used = 0;
    while (at < text.length && used + sizeof "\\xff" <= capacity) {
        uint32_t point;
        size_t length = decode(text, at, &point);
        if (length == 0 || is_control(point)) {
            used += (size_t)sprintf(string + used, "\\x%02x", (unsigned char)text.bytes[at++]);
        } else {
            memcpy(string + used, text.bytes + at, length);
            used += length;
            at += length;
        }
    }
    string[used] = '\0';
    return at;
}

td_phrase td_quote(td_text text) {
    char escaped[QUOTED_BYTES];
    bool whole = td_escape(text, escaped, sizeof escaped) == text.length;
    td_phrase phrase;
    snprintf(phrase.string, sizeof phrase.string, "\"%s%s\"", escaped, whole ? "" : "...");
    return phrase;
}

td_phrase td_path_phrase(const char *path) {
    size_t length = strlen(path), skipped = length > PATH_BYTES ? length - PATH_BYTES : 0;
    td_phrase phrase = {"..."};
    size_t start = skipped ? strlen(phrase.string) : 0;
    td_escape(td_text_of(path + skipped), phrase.string + start, sizeof phrase.string - start);
    return phrase;
}

void td_list_append(td_phrase *list, const char *name) {
    static const char more[] = ", ...";
    size_t used = strlen(list->string), room = sizeof list->string - used;
    if (used >= strlen(more) && strcmp(list->string + used - strlen(more), more) == 0)
        return;
    bool fits = strlen(", ") + strlen(name) + sizeof more <= room;
    snprintf(list->string + used, room, "%s%s", used ? ", " : "", fits ? name : "...");
}

td_phrase td_size_phrase(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++)
        bytes /= 1024;
    td_phrase phrase;
    snprintf(phrase.string, sizeof phrase.string, "%.*f %s", unit > 0, bytes, units[unit]);
    return phrase;
}
