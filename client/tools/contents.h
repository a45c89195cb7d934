/* A whole file in memory. */
#pragma once

#include "proto/error.h"

typedef struct {
    char *bytes; /* followed by a zero; the caller frees it */
    size_t size;
} contents;

/* Reads pipes too. The message leaves naming the file to the caller. */
bool contents_read(const char *path, contents *file, td_error *error);
