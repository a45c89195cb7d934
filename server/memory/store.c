#include "server/memory/store.h"

#include "server/base/units.h"

#include <search.h>
#include <string.h>

/* Stands, in the budget, for the node that tsearch allocates. */
enum { TREE_NODE_BYTES = 48 };

int compare_texts(const void *left, const void *right) {
    return td_text_compare(*(const td_text *)left, *(const td_text *)right);
}
_Static_assert(offsetof(stored, name) == 0, "a name alone serves as a key");

static names *space_of(store *all, names *own, td_text name) {
    return td_name_is_public(name) ? &all->public_names : own;
}

static bool reclaim_form(void *context) {
    store *all = context;
    LIST_EACH (link, &all->forms) {
        form *derived = CONTAINER_OF(link, form, store_link);
        if (!block_is_shared(derived)) {
            form_discard(derived);
            return true;
        }
    }
    return false;
}

void store_init(store *all, budget *memory) {
    *all = (store){.memory = memory};
    list_init(&all->forms);
    memory->reclaim = reclaim_form;
    memory->reclaim_context = all;
}

void store_destroy(store *all) {
    store_clear(all, &all->public_names);
}

static size_t data_offset(td_text name) {
    return round_up(sizeof(stored) + name.length + TREE_NODE_BYTES, PIPELINE_ALIGNMENT);
}

size_t stored_cost(td_text name, const td_tensor *head) {
    return budget_cost(data_offset(name) + td_tensor_bytes(head));
}

stored *stored_new(store *all, td_text name, const td_tensor *head) {
    stored *made = budget_take(all->memory, data_offset(name) + td_tensor_bytes(head));
    if (!made)
        return NULL;
    *made = (stored){.name = {memcpy(made + 1, name.bytes, name.length), name.length},
                     .tensor = *head,
                     .holders = 1};
    made->tensor.data = (char *)made + data_offset(name);
    list_init(&made->forms);
    return made;
}

stored *stored_retain(stored *entry) {
    entry->holders++;
    return entry;
}

void stored_release(stored *entry) {
    if (!entry || --entry->holders > 0)
        return;
    LIST_EACH (link, &entry->forms)
        form_discard(CONTAINER_OF(link, form, tensor_link));
    block_release(entry);
}

stored *store_find(store *all, names *own, td_text name, td_error *error) {
    stored **slot = tfind(&name, &space_of(all, own, name)->root, compare_texts);
    if (!slot)
        td_error_set(error, TD_NOT_FOUND, "no tensor has the name %s", td_quote(name).string);
    return slot ? *slot : NULL;
}

static void forget(store *all, names *space, stored *entry) {
    space->count--;
    all->stored_bytes -= td_tensor_bytes(&entry->tensor);
    stored_release(entry);
}

static void remove_name(store *all, names *space, stored *entry) {
    tdelete(entry, &space->root, compare_texts);
    forget(all, space, entry);
}

bool store_drop(store *all, names *own, td_text name, td_error *error) {
    stored *entry = store_find(all, own, name, error);
    if (entry)
        remove_name(all, space_of(all, own, name), entry);
    return entry;
}

void store_clear(store *all, names *own) {
    while (own->root)
        remove_name(all, own, *(stored **)own->root);
}

/* Takes back the nodes that were made for new names. */
static void withdraw(store *all, names *own, stored *const *entries, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!entries[i])
            continue;
        void **root = &space_of(all, own, entries[i]->name)->root;
        stored **slot = tfind(entries[i], root, compare_texts);
        if (slot && *slot == entries[i])
            tdelete(entries[i], root, compare_texts);
    }
}

static void take_name(store *all, names *space, stored *entry) {
    stored **slot = tfind(entry, &space->root, compare_texts);
    if (*slot != entry)
        forget(all, space, *slot);
    *slot = stored_retain(entry);
    space->count++;
    all->stored_bytes += td_tensor_bytes(&entry->tensor);
}

/* Only making a node can fail, so all are made before any value is replaced. */
bool store_publish(store *all, names *own, stored *const *entries, size_t count, td_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (entries[i] &&
            !tsearch(entries[i], &space_of(all, own, entries[i]->name)->root, compare_texts)) {
            withdraw(all, own, entries, i);
            return td_fail(error, TD_OVERLOADED, "no memory for another name");
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (entries[i])
            take_name(all, space_of(all, own, entries[i]->name), entries[i]);
    }
    return true;
}

typedef struct {
    void (*visit)(const stored *, void *);
    void *context;
} visitor;

static void visit_node(const void *node, VISIT when, void *context) {
    const visitor *walk = context;
    if (when == postorder || when == leaf)
        walk->visit(*(stored *const *)node, walk->context);
}

void names_each(const names *space, void (*visit)(const stored *, void *), void *context) {
    twalk_r(space->root, visit_node, &(visitor){visit, context});
}

form *form_find(store *all, stored *entry, uint64_t key) {
    LIST_EACH (link, &entry->forms) {
        form *derived = CONTAINER_OF(link, form, tensor_link);
        if (derived->key == key) {
            list_append(&all->forms, &derived->store_link);
            return derived;
        }
    }
    return NULL;
}

form *form_new(store *all, stored *entry, const derived_form *wanted) {
    size_t offset = round_up(sizeof(form), PIPELINE_ALIGNMENT);
    if (!budget_has_room(all->memory, budget_cost(wanted->bytes) + all->memory->limit / 4))
        return NULL;
    form *derived = budget_take(all->memory, offset + wanted->bytes);
    if (!derived)
        return NULL;
    *derived = (form){.key = wanted->key, .data = (char *)derived + offset};
    list_init(&derived->tensor_link);
    list_init(&derived->store_link);
    list_append(&entry->forms, &derived->tensor_link);
    list_append(&all->forms, &derived->store_link);
    return derived;
}

void form_discard(form *derived) {
    list_remove(&derived->tensor_link);
    list_remove(&derived->store_link);
    block_release(derived);
}
