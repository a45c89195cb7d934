/* The VALUE of a KEY=VALUE, read as its parameter's type. Tensors are input.h's.
 *
 * What these functions allocate lives in an obstack, which ends the program if memory runs out. */
#pragma once

#include "client/tools/signature.h"

#include <obstack.h>

typedef struct {
    const char **items;
    size_t count;
} string_list;

/* Zeroed memory for an array. */
void *arena_allocate(struct obstack *arena, size_t count, size_t size);

/* The parts of the text between commas; or with `split` false, a list of the whole text. */
string_list string_list_of(struct obstack *arena, const char *text, bool split);

/* Reads an integer, or else a float. */
bool argument_parse_number(const char *name, const char *text, td_arg *arg);

/* The argument points into the arena, the parameter and the text. A type that is new in the daemon
 * is sent as text. Ranges and choices are the daemon's to check. */
bool argument_parse(struct obstack *arena, const struct parameter *parameter, const char *text,
                    td_arg *arg, td_error *error);
