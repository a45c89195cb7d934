/* Text from users and from the daemon, made fit to print. The strings are in the arena. */
#pragma once

#include "client/lib/tensord.h"
#include "client/tools/arena.h"

/* Control characters and bytes that are not UTF-8 become the four characters \xNN. */
const char *format_text(const char *text);

/* The same as a JSON string, with its quotes. */
const char *format_json(const char *text);

/* Any value but a map. A list is as "[1, 3, ?]", where "?" is nil. */
const char *format_value(const td_value *value);

/* A map's dtype and shape, as "float32 [1, 3]". */
const char *format_head(const td_value *tensor);
