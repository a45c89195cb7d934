/* Writes a reply's JSON into a block that grows. A failure is remembered, for one check at the end.
 */
#pragma once

#include "proto/error.h"
#include "server/memory/budget.h"

/* Start one as {budget}. Its first 4 KiB overdraw the budget, so an error can always be told. */
struct writer {
    struct budget *budget;
    char *block;
    size_t length;
    bool failed;
};

/* Makes room for so many more bytes, and returns where they go; or NULL. */
char *writer_reserve(struct writer *writer, size_t bytes);

void write_raw(struct writer *writer, const char *json);
void write_integer(struct writer *writer, int64_t number);

/* In quotes, and escaped. The text is UTF-8. */
void write_string(struct writer *writer, td_text text);

/* Leaves it empty, and usable. */
void writer_clear(struct writer *writer);
