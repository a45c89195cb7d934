/* The VALUE of a KEY=VALUE, read as its parameter's type. Tensors are input.h's. */
#pragma once

#include "client/tools/arena.h"
#include "client/tools/signature.h"

typedef struct {
    const char **items;
    size_t count;
} string_list;

/* The parts of the text between commas; or with `split` false, a list of the whole text. */
string_list string_list_of(const char *text, bool split);

/* Reads an integer, or else a float. */
bool argument_parse_number(const char *name, const char *text, td_arg *arg);

/* The argument points into the arena, the parameter and the text. A type that is new in the daemon
 * is sent as text. Ranges and choices are the daemon's to check. */
bool argument_parse(const struct parameter *parameter, const char *text, td_arg *arg,
                    td_error *error);
