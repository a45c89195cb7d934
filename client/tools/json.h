/* Writing JSON. */
#pragma once

#include <stdio.h>

/* Prints any text as a valid string. Control characters and bytes that are not UTF-8 become the
 * four characters \xNN. */
void json_print_string(const char *text, FILE *stream);
