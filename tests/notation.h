/* MessagePack, written in a notation like JSON's, with bare words for text. <N> is a bin of the
 * first N bytes of the pattern, <N@OFFSET> one from further on, and #c1 a raw byte. */
#pragma once

#include <msgpack.h>

/* Bytes with no short period, so that a piece in the wrong place shows. */
uint8_t pattern_at(size_t offset);

/* The caller destroys the buffer. */
msgpack_sbuffer pack_notation(const char *notation);
