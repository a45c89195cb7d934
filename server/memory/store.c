#include "server/memory/store.h"

#include "server/base/units.h"

#include <string.h>

static struct stored_tensor *stored_of(struct name_entry *entry) {
    return entry ? CONTAINER_OF(entry, struct stored_tensor, name) : NULL;
}

static struct name_table *table_of(struct store *store, struct name_table *own, td_text name) {
    return td_name_is_public(name) ? &store->public_names : own;
}

bool store_reclaim(struct store *store) {
    LIST_EACH (link, &store->packings) {
        struct packing *packing = CONTAINER_OF(link, struct packing, store_link);
        if (!block_is_shared(packing)) {
            packing_discard(packing);
            return true;
        }
    }
    return false;
}

void store_init(struct store *store, struct budget *budget) {
    *store = (struct store){.budget = budget};
    list_init(&store->packings);
}

void store_destroy(struct store *store) {
    store_drop_some(store, &store->public_names, SIZE_MAX);
}

static size_t data_offset(td_text name) {
    return align_up(sizeof(struct stored_tensor) + name.length, BLOCK_ALIGNMENT);
}

size_t stored_cost(td_text name, const td_tensor *head) {
    return budget_cost(data_offset(name) + td_tensor_bytes(head));
}

struct stored_tensor *stored_new(struct store *store, td_text name, const td_tensor *head) {
    struct stored_tensor *made =
        budget_take(store->budget, data_offset(name) + td_tensor_bytes(head));
    if (!made)
        return NULL;
    *made = (struct stored_tensor){
        .name.text = {memcpy(made + 1, name.bytes, name.length), name.length},
        .tensor = *head,
        .holders = 1};
    made->tensor.data = (char *)made + data_offset(name);
    list_init(&made->packings);
    return made;
}

struct stored_tensor *stored_retain(struct stored_tensor *stored) {
    stored->holders++;
    return stored;
}

void stored_release(struct stored_tensor *stored) {
    if (!stored || --stored->holders > 0)
        return;
    LIST_EACH (link, &stored->packings)
        packing_discard(CONTAINER_OF(link, struct packing, tensor_link));
    block_release(stored);
}

struct stored_tensor *store_find(struct store *store, struct name_table *own, td_text name,
                                 td_error *error) {
    struct stored_tensor *stored = stored_of(names_find(table_of(store, own, name), name));
    if (!stored)
        td_error_set(error, TD_NOT_FOUND, "no tensor has the name %s", td_quote(name).string);
    return stored;
}

struct stored_tensor *stored_after(const struct name_table *names, td_text name) {
    return stored_of(names_first_after(names, name));
}

static void remove_name(struct store *store, struct name_table *names,
                        struct stored_tensor *stored) {
    names_remove(names, &stored->name);
    store->stored_bytes -= td_tensor_bytes(&stored->tensor);
    stored_release(stored);
}

bool store_drop(struct store *store, struct name_table *own, td_text name, td_error *error) {
    struct stored_tensor *stored = store_find(store, own, name, error);
    if (stored)
        remove_name(store, table_of(store, own, name), stored);
    return stored;
}

void store_drop_some(struct store *store, struct name_table *own, size_t count) {
    for (; count > 0 && own->count > 0; count--)
        remove_name(store, own, stored_after(own, td_text_of("")));
}

static void publish(struct store *store, struct name_table *names, struct stored_tensor *stored) {
    struct stored_tensor *replaced = stored_of(names_find(names, stored->name.text));
    stored_retain(stored);
    if (replaced)
        remove_name(store, names, replaced);
    names_insert(names, &stored->name);
    store->stored_bytes += td_tensor_bytes(&stored->tensor);
}

void store_publish(struct store *store, struct name_table *own,
                   struct stored_tensor *const *entries, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (entries[i])
            publish(store, table_of(store, own, entries[i]->name.text), entries[i]);
    }
}

struct packing *packing_find(struct store *store, struct stored_tensor *stored, uint64_t key) {
    LIST_EACH (link, &stored->packings) {
        struct packing *packing = CONTAINER_OF(link, struct packing, tensor_link);
        if (packing->key == key) {
            list_append(&store->packings, &packing->store_link);
            return packing;
        }
    }
    return NULL;
}

struct packing *packing_new(struct store *store, struct stored_tensor *stored, uint64_t key,
                            size_t bytes) {
    size_t offset = align_up(sizeof(struct packing), BLOCK_ALIGNMENT);
    if (!budget_has_room(store->budget, budget_cost(bytes) + store->budget->limit / 4))
        return NULL;
    struct packing *packing = budget_take(store->budget, offset + bytes);
    if (!packing)
        return NULL;
    *packing = (struct packing){.key = key, .data = (char *)packing + offset};
    list_init(&packing->tensor_link);
    list_init(&packing->store_link);
    list_append(&stored->packings, &packing->tensor_link);
    list_append(&store->packings, &packing->store_link);
    return packing;
}

void packing_discard(struct packing *packing) {
    list_remove(&packing->tensor_link);
    list_remove(&packing->store_link);
    block_release(packing);
}
