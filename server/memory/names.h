/* A sorted table of names, whose entries lie in its members, so it allocates nothing.
 *
 * It is a treap: a search tree by name, and a heap by a hash of each entry's address. Clients do
 * not know the addresses, so no choice of names makes it deep. */
#pragma once

#include "proto/text.h"

struct name_entry {
    td_text text;
    struct name_entry *left, *right;
};

/* Zeroed, it is empty. */
struct name_table {
    struct name_entry *root;
    size_t count;
};

/* Each gives NULL if there is none. No name is empty, so all come after the empty one. */
struct name_entry *names_find(const struct name_table *names, td_text name);
struct name_entry *names_first_after(const struct name_table *names, td_text name);

/* Its name is not in the table yet. */
void names_insert(struct name_table *names, struct name_entry *entry);

void names_remove(struct name_table *names, struct name_entry *entry);
