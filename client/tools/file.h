/* A whole file in memory. */
#pragma once

#include "proto/error.h"

struct file {
    char *bytes; /* followed by a zero; the caller frees it */
    size_t size;
};

/* "-" is standard input here too. */
bool file_exists(const char *path);

/* Reads pipes too, and standard input for "-". The message leaves naming the file to the caller. */
bool file_read(const char *path, struct file *file, td_error *error);
