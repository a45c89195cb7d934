#include "tests/notation.h"

#include "tests/testing.h"

static const char separators[] = " ,:";

uint8_t pattern_at(size_t offset) {
    return (uint8_t)((offset + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

static void pack_pattern(msgpack_packer *packer, const char *word) {
    char *end;
    size_t size = strtoul(word + 1, &end, 10),
           offset = *end == '@' ? strtoul(end + 1, NULL, 10) : 0;
    msgpack_pack_bin(packer, size);
    for (size_t i = 0; i < size; i++)
        msgpack_pack_bin_body(packer, &(uint8_t){pattern_at(offset + i)}, 1);
}

static void pack_word(msgpack_packer *packer, const char *word, size_t length) {
    char *end;
    long long integer = strtoll(word, &end, 10);
    if (end == word + length)
        msgpack_pack_long_long(packer, integer);
    else if (end > word)
        msgpack_pack_double(packer, strtod(word, NULL));
    else if (*word == '<')
        pack_pattern(packer, word);
    else if (*word == '#')
        msgpack_pack_bin_body(packer, &(uint8_t){(uint8_t)strtoul(word + 1, NULL, 16)}, 1);
    else if (length == 3 && strncmp(word, "nil", length) == 0)
        msgpack_pack_nil(packer);
    else if (length == 4 && strncmp(word, "true", length) == 0)
        msgpack_pack_true(packer);
    else
        msgpack_pack_str_with_body(packer, word, length);
}

/* Packs values up to a closing bracket, and counts them. */
static size_t pack_values(msgpack_sbuffer *bytes, const char **at) {
    msgpack_packer packer = {bytes, msgpack_sbuffer_write};
    for (size_t count = 0;; count++) {
        *at += strspn(*at, separators);
        char first = **at;
        if (!first || first == ']' || first == '}')
            return count;
        if (first != '[' && first != '{') {
            size_t length = strcspn(*at, " ,:]}");
            pack_word(&packer, *at, length);
            *at += length;
            continue;
        }
        msgpack_sbuffer inner = {0};
        ++*at;
        size_t items = pack_values(&inner, at);
        ++*at;
        first == '[' ? msgpack_pack_array(&packer, items) : msgpack_pack_map(&packer, items / 2);
        if (inner.size)
            msgpack_sbuffer_write(bytes, inner.data, inner.size);
        msgpack_sbuffer_destroy(&inner);
    }
}

msgpack_sbuffer pack_notation(const char *notation) {
    msgpack_sbuffer bytes = {0};
    pack_values(&bytes, &notation);
    assert_string_equal(notation, "");
    return bytes;
}
