/* MessagePack as text, so that a test can write a message, and say what it expects, in one line.
 *
 *     [0 7 pad [{x {dtype uint8 shape [1 2] data <0102>} value -1.5 mode 'two words'}]]
 *
 * nil, true and false are themselves. #N is a bin of N bytes, each 1; a bin of more than 32 bytes
 * is shown that way too, whatever it holds. */
#pragma once

#include "tests/testing.h"

#include <msgpack.h>

/* Appends every value in the text. */
void notation_pack(msgpack_sbuffer *bytes, const char *text);

/* These last until the next call of the same function. */
const msgpack_object *notation_parse(const char *text);
const char *notation_show(const msgpack_object *object);
