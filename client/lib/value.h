/* Copies a decoded result into td_values, which outlast the message. */
#pragma once

#include "client/lib/buffer.h"
#include "client/lib/tensord.h"
#include "proto/text.h"

#include <msgpack.h>

/* All that `value` points to is in `storage`. False if there is no memory for it. */
bool td_value_copy(const msgpack_object *object, td_value *value, td_buffer *storage);

/* Writes the text and a terminator at `*space`, which it moves past them. */
const char *td_copy_text(td_text text, char **space);
