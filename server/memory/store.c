#include "server/memory/store.h"

#include "server/base/units.h"

#include <search.h>
#include <string.h>

/* Stands, in the budget, for the node that tsearch allocates. */
enum { TREE_NODE_BYTES = 48 };

int compare_texts(const void *left, const void *right) {
    return td_text_compare(*(const td_text *)left, *(const td_text *)right);
}
_Static_assert(offsetof(struct stored_tensor, name) == 0, "a name alone serves as a key");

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
    store_clear(store, &store->public_names);
}

static size_t data_offset(td_text name) {
    return align_up(sizeof(struct stored_tensor) + name.length + TREE_NODE_BYTES, BLOCK_ALIGNMENT);
}

size_t stored_cost(td_text name, const td_tensor *head) {
    return budget_cost(data_offset(name) + td_tensor_bytes(head));
}

struct stored_tensor *stored_new(struct store *store, td_text name, const td_tensor *head) {
    struct stored_tensor *made =
        budget_take(store->budget, data_offset(name) + td_tensor_bytes(head));
    if (!made)
        return NULL;
    *made = (struct stored_tensor){.name = {memcpy(made + 1, name.bytes, name.length), name.length},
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
    struct stored_tensor **slot = tfind(&name, &table_of(store, own, name)->root, compare_texts);
    if (!slot)
        td_error_set(error, TD_NOT_FOUND, "no tensor has the name %s", td_quote(name).string);
    return slot ? *slot : NULL;
}

static void forget(struct store *store, struct name_table *names, struct stored_tensor *stored) {
    names->count--;
    store->stored_bytes -= td_tensor_bytes(&stored->tensor);
    stored_release(stored);
}

static void remove_name(struct store *store, struct name_table *names,
                        struct stored_tensor *stored) {
    tdelete(stored, &names->root, compare_texts);
    forget(store, names, stored);
}

bool store_drop(struct store *store, struct name_table *own, td_text name, td_error *error) {
    struct stored_tensor *stored = store_find(store, own, name, error);
    if (stored)
        remove_name(store, table_of(store, own, name), stored);
    return stored;
}

void store_clear(struct store *store, struct name_table *own) {
    while (own->root)
        remove_name(store, own, *(struct stored_tensor **)own->root);
}

/* Takes back the nodes that were made for new names. */
static void withdraw(struct store *store, struct name_table *own,
                     struct stored_tensor *const *entries, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!entries[i])
            continue;
        void **root = &table_of(store, own, entries[i]->name)->root;
        struct stored_tensor **slot = tfind(entries[i], root, compare_texts);
        if (slot && *slot == entries[i])
            tdelete(entries[i], root, compare_texts);
    }
}

static void take_name(struct store *store, struct name_table *names, struct stored_tensor *stored) {
    struct stored_tensor **slot = tfind(stored, &names->root, compare_texts);
    if (*slot != stored)
        forget(store, names, *slot);
    *slot = stored_retain(stored);
    names->count++;
    store->stored_bytes += td_tensor_bytes(&stored->tensor);
}

/* Only making a node can fail, so all are made before any value is replaced. */
bool store_publish(struct store *store, struct name_table *own,
                   struct stored_tensor *const *entries, size_t count, td_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (entries[i] &&
            !tsearch(entries[i], &table_of(store, own, entries[i]->name)->root, compare_texts)) {
            withdraw(store, own, entries, i);
            return td_fail(error, TD_OVERLOADED, "no memory for another name");
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (entries[i])
            take_name(store, table_of(store, own, entries[i]->name), entries[i]);
    }
    return true;
}

typedef struct {
    void (*visit)(const struct stored_tensor *, void *);
    void *context;
} visitor;

static void visit_node(const void *node, VISIT when, void *context) {
    const visitor *walk = context;
    if (when == postorder || when == leaf)
        walk->visit(*(struct stored_tensor *const *)node, walk->context);
}

void names_each(const struct name_table *names, void (*visit)(const struct stored_tensor *, void *),
                void *context) {
    twalk_r(names->root, visit_node, &(visitor){visit, context});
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
