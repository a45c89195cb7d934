/* The calls that a load is made of, as words with weights. A mix file has a line for each:
 *
 *     9 pad x=8x8 pads=1        # a comment
 *     1 max_pool "x=my cat.png" kernel=2
 */
#pragma once

#include "proto/error.h"

struct mix_entry {
    double weight;
    size_t line; /* from 1; 0 if it is from no file */
    char **words;
    size_t word_count;
    const char *label; /* the words with blanks between them, escaped */
};

struct mix {
    const char *path; /* NULL if it is from no file */
    struct mix_entry *entries;
    size_t count;
};

/* The mix points into its arguments. */
bool mix_read(struct mix *mix, const char *path, td_error *error);
struct mix mix_of_words(char **words, size_t count);

/* Puts the entry's file and line, if it has them, in front of the message. Returns false. */
bool mix_blame(const struct mix *mix, const struct mix_entry *entry, td_error *error);
