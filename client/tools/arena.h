/* Memory that lasts until the program ends, for all but the elements of tensors and files. If it
 * runs out, the program ends with a message. */
#pragma once

#include "proto/error.h"

/* A zeroed array. */
void *arena_allocate(size_t count, size_t size);

char *arena_print(const char *format, ...) TD_PRINTF(1);
