/* A table from names to items. It is sorted rather than hashed, as a client chooses the names. */
#pragma once

#include "proto/text.h"

typedef struct {
    td_text name;
    void *item;
} name_entry;

/* The caller makes room for the entries, adds them, and sorts them before it looks for one. */
struct name_table {
    name_entry *entries;
    size_t count;
};

void name_table_add(struct name_table *table, td_text name, void *item);

/* Returns an entry whose name comes more than once, or NULL if there is none. */
const name_entry *name_table_sort(struct name_table *table);

/* NULL if there is none. Of entries that share a name, it always finds the same one. */
name_entry *name_table_find(const struct name_table *table, td_text name);
