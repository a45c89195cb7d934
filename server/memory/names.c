#include "server/memory/names.h"

#include "server/base/hash.h"

static uint64_t priority_of(const struct name_entry *entry) {
    return hash_add(hash_add(0, (uintptr_t)entry), 0);
}

static bool precedes(td_text name, const struct name_entry *entry) {
    return td_text_compare(name, entry->text) < 0;
}

static struct name_entry **child_towards(struct name_entry *parent, td_text name) {
    return precedes(name, parent) ? &parent->left : &parent->right;
}

struct name_entry *names_find(const struct name_table *names, td_text name) {
    struct name_entry *entry = names->root;
    for (int order; entry && (order = td_text_compare(name, entry->text)) != 0;)
        entry = order < 0 ? entry->left : entry->right;
    return entry;
}

struct name_entry *names_first_after(const struct name_table *names, td_text name) {
    struct name_entry *found = NULL;
    for (struct name_entry *entry = names->root; entry;) {
        if (precedes(name, entry))
            found = entry;
        entry = found == entry ? entry->left : entry->right;
    }
    return found;
}

/* The subtree whose place it takes is split into the names before it and those after it. */
void names_insert(struct name_table *names, struct name_entry *entry) {
    struct name_entry **place = &names->root;
    while (*place && priority_of(*place) > priority_of(entry))
        place = child_towards(*place, entry->text);
    struct name_entry **before = &entry->left, **after = &entry->right;
    for (struct name_entry *rest = *place; rest;) {
        if (precedes(entry->text, rest)) {
            *after = rest;
            after = &rest->left;
            rest = rest->left;
        } else {
            *before = rest;
            before = &rest->right;
            rest = rest->right;
        }
    }
    *before = *after = NULL;
    *place = entry;
    names->count++;
}

/* Its two subtrees are merged in its place. */
void names_remove(struct name_table *names, struct name_entry *entry) {
    struct name_entry **place = &names->root;
    while (*place != entry)
        place = child_towards(*place, entry->text);
    struct name_entry *before = entry->left, *after = entry->right;
    while (before && after) {
        if (priority_of(before) > priority_of(after)) {
            *place = before;
            place = &before->right;
            before = before->right;
        } else {
            *place = after;
            place = &after->left;
            after = after->left;
        }
    }
    *place = before ? before : after;
    names->count--;
}
