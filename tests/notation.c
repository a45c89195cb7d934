#include "tests/notation.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_BYTES = 32 };

static const char *pack_value(msgpack_packer *packer, const char *text);

static const char *pack_all(msgpack_sbuffer *bytes, const char *text, size_t *count) {
    msgpack_packer packer = {bytes, msgpack_sbuffer_write};
    for (*count = 0; !strchr("]}", *(text += strspn(text, " ,:"))); ++*count)
        text = pack_value(&packer, text);
    return text;
}

static const char *pack_container(msgpack_packer *packer, const char *text) {
    msgpack_sbuffer inside = {0};
    size_t count;
    const char *end = pack_all(&inside, text + 1, &count);
    assert_int_equal(*end, *text == '[' ? ']' : '}');
    if (*text == '[')
        msgpack_pack_array(packer, count);
    else
        msgpack_pack_map(packer, count / 2);
    if (inside.size > 0)
        msgpack_sbuffer_write(packer->data, inside.data, inside.size);
    free(inside.data);
    return end + 1;
}

static void pack_bin(msgpack_packer *packer, const char *word, size_t length) {
    size_t count = *word == '#' ? strtoul(word + 1, NULL, 10) : (length - 2) / 2;
    char *bytes = memset(malloc(count + 1), 1, count);
    for (size_t i = 0; *word == '<' && i < count; i++)
        bytes[i] = (char)strtoul((char[]){word[1 + 2 * i], word[2 + 2 * i], 0}, NULL, 16);
    msgpack_pack_bin_with_body(packer, bytes, count);
    free(bytes);
}

uint8_t pattern_at(size_t offset) {
    return (uint8_t)((offset + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

static void pack_pattern(msgpack_packer *packer, const char *word) {
    char *end;
    size_t count = strtoul(word + 1, &end, 10);
    size_t offset = *end == '@' ? strtoul(end + 1, NULL, 10) : 0;
    msgpack_pack_bin(packer, count);
    for (size_t i = 0; i < count; i++)
        msgpack_pack_bin_body(packer, &(uint8_t){pattern_at(offset + i)}, 1);
}

static void pack_word(msgpack_packer *packer, const char *word, size_t length) {
    if (strchr("#<", *word))
        pack_bin(packer, word, length);
    else if (*word == '*')
        pack_pattern(packer, word);
    else if (*word == '!')
        msgpack_pack_bin_body(packer, &(uint8_t){(uint8_t)strtoul(word + 1, NULL, 16)}, 1);
    else if (strcmp(word, "nil") == 0)
        msgpack_pack_nil(packer);
    else if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0)
        (*word == 't' ? msgpack_pack_true : msgpack_pack_false)(packer);
    else if (!strchr("-0123456789", *word))
        msgpack_pack_str_with_body(packer, word, length);
    else if (strchr(word, '.'))
        msgpack_pack_double(packer, strtod(word, NULL));
    else
        msgpack_pack_int64(packer, strtoll(word, NULL, 10));
}

static const char *pack_value(msgpack_packer *packer, const char *text) {
    if (strchr("[{", *text))
        return pack_container(packer, text);
    if (*text == '\'') {
        size_t length = strcspn(text + 1, "'");
        msgpack_pack_str_with_body(packer, text + 1, length);
        return text + length + 2;
    }
    size_t length = strcspn(text, " ,:]}");
    char *word = strndup(text, length);
    pack_word(packer, word, length);
    free(word);
    return text + length;
}

void notation_pack(msgpack_sbuffer *bytes, const char *text) {
    size_t count;
    assert_string_equal(pack_all(bytes, text, &count), "");
}

msgpack_sbuffer notation_bytes(const char *text) {
    msgpack_sbuffer bytes = {0};
    notation_pack(&bytes, text);
    return bytes;
}

const msgpack_object *notation_parse(const char *text) {
    static msgpack_sbuffer bytes;
    static msgpack_unpacked parsed;
    msgpack_sbuffer_clear(&bytes);
    notation_pack(&bytes, text);
    assert_int_equal(msgpack_unpack_next(&parsed, bytes.data, bytes.size, NULL),
                     MSGPACK_UNPACK_SUCCESS);
    return &parsed.data;
}

static void show_bin(FILE *text, msgpack_object_bin bin) {
    if (bin.size > SHOWN_BYTES) {
        fprintf(text, "#%" PRIu32, bin.size);
        return;
    }
    fputc('<', text);
    for (size_t i = 0; i < bin.size; i++)
        fprintf(text, "%02x", (unsigned char)bin.ptr[i]);
    fputc('>', text);
}

static void show(FILE *text, const char *before, const msgpack_object *object) {
    fputs(before, text);
    if (object->type == MSGPACK_OBJECT_ARRAY) {
        fputc('[', text);
        for (size_t i = 0; i < object->via.array.size; i++)
            show(text, i ? " " : "", &object->via.array.ptr[i]);
        fputc(']', text);
    } else if (object->type == MSGPACK_OBJECT_MAP) {
        fputc('{', text);
        for (size_t i = 0; i < object->via.map.size; i++) {
            show(text, i ? " " : "", &object->via.map.ptr[i].key);
            show(text, " ", &object->via.map.ptr[i].val);
        }
        fputc('}', text);
    } else if (object->type == MSGPACK_OBJECT_STR) {
        msgpack_object_str string = object->via.str;
        const char *quote = memchr(string.ptr, ' ', string.size) ? "'" : "";
        fprintf(text, "%s%.*s%s", quote, (int)string.size, string.ptr, quote);
    } else if (object->type == MSGPACK_OBJECT_BIN) {
        show_bin(text, object->via.bin);
    } else {
        msgpack_object_print(text, *object);
    }
}

const char *notation_show(const msgpack_object *object) {
    static char *shown;
    size_t length;
    free(shown);
    FILE *text = open_memstream(&shown, &length);
    show(text, "", object);
    fclose(text);
    return shown;
}
