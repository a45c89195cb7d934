/* Stored tensors, their names, and the forms that kernels derive from them.
 *
 * A stored tensor is immutable and counted: its name holds it, and so does each job that reads it.
 * For the loop thread only. */
#pragma once

#include "kernels/pipeline.h"
#include "server/memory/budget.h"

enum { MAX_NAME_BYTES = 255 };

/* A search tree of stored tensors, which no choice of names makes slow. Zeroed, it is empty. */
typedef struct {
    void *root;
    size_t count;
} names;

typedef struct {
    budget *memory;
    names public_names;
    size_t stored_bytes; /* the elements of every tensor that has a name */
    list forms;          /* least recently used first */
} store;

/* It is a block, which holds its name and its elements too. */
typedef struct {
    td_text name;
    td_tensor tensor;
    size_t holders;
    bool read_before; /* by a job that has ended, so its forms are likely to be wanted again */
    list forms;
} stored;

/* It is a block too. The budget reclaims one that no job has retained. */
typedef struct {
    uint64_t key;
    void *data;
    bool filled;
    list tensor_link, store_link;
} form;

/* For tsearch: compares two td_text. */
int compare_texts(const void *left, const void *right);

void store_init(store *all, budget *memory);
void store_destroy(store *all);

/* What stored_new takes from the budget. */
size_t stored_cost(td_text name, const td_tensor *head);

/* A tensor for the caller to fill, which nobody can find yet. NULL if there is no room. */
stored *stored_new(store *all, td_text name, const td_tensor *head);
stored *stored_retain(stored *entry);
void stored_release(stored *entry);

/* In what follows, `own` is the connection's private names. */

/* Fails with not_found. */
stored *store_find(store *all, names *own, td_text name, td_error *error);
bool store_drop(store *all, names *own, td_text name, td_error *error);

/* Gives every tensor its name, or, without memory for that, none. It skips NULLs. */
bool store_publish(store *all, names *own, stored *const *entries, size_t count, td_error *error);

void store_clear(store *all, names *own);

/* In the order of their names. */
void names_each(const names *space, void (*visit)(const stored *, void *), void *context);

/* NULL if it has none with that key. */
form *form_find(store *all, stored *entry, uint64_t key);

/* An unfilled form. NULL if it would leave less than a quarter of the budget free. */
form *form_new(store *all, stored *entry, const derived_form *wanted);

void form_discard(form *derived);
