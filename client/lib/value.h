/* Copies a decoded result into td_values, which outlast the message. */
#pragma once

#include "client/lib/buffer.h"
#include "client/lib/tensord.h"

#include <msgpack.h>

/* All that `value` points to is in `storage`. False if there is no memory for it. */
bool td_value_copy(const msgpack_object *object, td_value *value, td_buffer *storage);
