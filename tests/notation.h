/* MessagePack as text, so that a test can write a message, and say what it expects, in one line.
 *
 *     [0 7 pad [{x {dtype uint8 shape [1 2] data <0102>} value -1.5 mode 'two words'}]]
 *
 * nil, true and false are themselves. #N is a bin of N bytes, each 1; a bin of more than 32 bytes
 * is shown that way too, whatever it holds. *N is a bin of the first N bytes of the pattern, *N@7
 * one that starts further on, and !c1 a raw byte. Commas and colons count as blanks. */
#pragma once

#include "tests/testing.h"

#include <msgpack.h>

/* Bytes with no short period, so that a piece in the wrong place shows. */
uint8_t pattern_at(size_t offset);

/* Appends every value in the text. */
void notation_pack(msgpack_sbuffer *bytes, const char *text);

/* The same, in a new buffer, which the caller destroys. */
msgpack_sbuffer notation_bytes(const char *text);

/* These last until the next call of the same function. */
const msgpack_object *notation_parse(const char *text);
const char *notation_show(const msgpack_object *object);
