/* An output file that appears whole or not at all. It is written under another name beside its
 * place, and that is removed on failure and on a signal that ends the program. A program has one
 * open at a time. "-" is standard output; that, a pipe or a device is written directly. */
#pragma once

#include "proto/error.h"

#include <stdio.h>

struct output {
    FILE *stream;
    const char *path;   /* as the user gave it */
    const char *target; /* with links resolved; NULL when writing directly */
};

/* Finds the format in a path's ending, or else in a prefix as in "png:-". Without either, it is
 * `usual`. */
const char *output_format_name(const char *text, const char *usual, const char **path);

bool output_open(struct output *output, const char *path, td_error *error);

bool output_write(struct output *output, const void *bytes, size_t size, td_error *error);

/* Puts the file in its place, unless any write to the stream has failed. Closes it either way. */
bool output_commit(struct output *output, td_error *error);

/* Does nothing to a zeroed or closed file. */
void output_discard(struct output *output);
