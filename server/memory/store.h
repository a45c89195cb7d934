/* Stored tensors, their names, and their packings, such as packed weights.
 *
 * A stored tensor is immutable and counted: its name holds it, and so does each job that reads it.
 * For the loop thread only. */
#pragma once

#include "proto/tensor.h"
#include "server/memory/budget.h"
#include "server/memory/names.h"

enum { MAX_NAME_BYTES = 255 };

struct store {
    struct budget *budget;
    struct name_table public_names;
    size_t stored_bytes; /* the elements of every tensor that has a name */
    list packings;       /* least recently used first */
};

/* It is a block, which holds its name and its elements too. */
struct stored_tensor {
    struct name_entry name;
    td_tensor tensor;
    size_t holders;
    bool read_before; /* by a job that has ended, so its packings are likely to be wanted again */
    list packings;
};

/* It is a block too. A job retains those that it uses. */
struct packing {
    uint64_t key;
    void *data;
    bool filled;
    list tensor_link, store_link;
};

void store_init(struct store *store, struct budget *budget);
void store_destroy(struct store *store);

/* What stored_new takes from the budget. */
size_t stored_cost(td_text name, const td_tensor *head);

/* A tensor for the caller to fill, which nobody can find yet. NULL if there is no room. */
struct stored_tensor *stored_new(struct store *store, td_text name, const td_tensor *head);
struct stored_tensor *stored_retain(struct stored_tensor *stored);
void stored_release(struct stored_tensor *stored);

/* In what follows, `own` is the connection's private names. */

/* Fails with not_found. */
struct stored_tensor *store_find(struct store *store, struct name_table *own, td_text name,
                                 td_error *error);
bool store_drop(struct store *store, struct name_table *own, td_text name, td_error *error);

/* Gives every tensor its name, in place of any that had it. It skips NULLs. */
void store_publish(struct store *store, struct name_table *own,
                   struct stored_tensor *const *entries, size_t count);

/* Drops up to `count` names. */
void store_drop_some(struct store *store, struct name_table *own, size_t count);

/* The tensor whose name follows `name` in order, or NULL. The first follows the empty name. */
struct stored_tensor *stored_after(const struct name_table *names, td_text name);

/* NULL if it has none with that key. */
struct packing *packing_find(struct store *store, struct stored_tensor *stored, uint64_t key);

/* An unfilled packing. NULL if it would leave less than a quarter of the budget free. */
struct packing *packing_new(struct store *store, struct stored_tensor *stored, uint64_t key,
                            size_t bytes);

void packing_discard(struct packing *packing);

/* Discards the least recently used packing that no job holds. False if there is none. */
bool store_reclaim(struct store *store);
