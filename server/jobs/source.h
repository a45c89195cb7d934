/* Finding the tensors that a request gives: in its message, in shared memory, or in the store. For
 * the loop thread only. */
#pragma once

#include "server/memory/regions.h"
#include "server/memory/store.h"
#include "server/wire/decode.h"

/* What a connection's requests may see. */
struct scope {
    struct store *store;
    struct name_table *own_names;
    struct region_table *regions;
};

/* What keeps a tensor's elements where they are. An inline one has neither field. */
struct source {
    struct stored_tensor *stored; /* retained */
    struct extent shared;
};

/* Sets `tensor`, with its first element as `data`, but for an inline one, which lies in a message
 * that may yet move. `source` is zeroed, and stays so on failure. */
bool source_find(const struct scope *scope, const struct wire_tensor *given, struct source *source,
                 td_tensor *tensor, td_error *error);

/* The bit of the region that it lies in, or 0. */
static inline uint64_t extent_slot(const struct extent *extent) {
    return extent->region ? UINT64_C(1) << extent->region->slot : 0;
}
