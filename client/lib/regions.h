/* Mappings that a daemon can share: the memory behind td_alloc, and that of td_attach.
 *
 * A region's memory goes back to the system only as a whole. So a connection's first tensors get
 * one each, and later ones are packed into a few of growing size, to stay within the limit of
 * 64. */
#pragma once

#include "proto/error.h"

#include <sys/queue.h>

typedef struct td_region {
    char *base;
    size_t size, used;
    size_t tensors;   /* that have not been freed; their room is not reused */
    int descriptor;   /* -1 if the daemon cannot have it */
    uint64_t number;  /* on this connection; 0 until the daemon has it */
    bool attaching;   /* a request refers to it */
    bool borrowed;    /* the caller has mapped it, and unmaps it */
    td_error refusal; /* why the last `attach` failed */
    LIST_ENTRY(td_region) in_list;
} td_region;

typedef struct {
    LIST_HEAD(, td_region) list;
    size_t count;
    size_t bytes; /* of those that are not borrowed */

    /* With a reply timeout, the daemon writes to no borrowed region, as none can be revoked. */
    bool may_be_revoked;
} td_regions;

/* Finds zeroed room for `size` bytes, in a new region if need be. */
td_region *td_regions_allocate(td_regions *regions, size_t size, bool shareable, void **space,
                               td_error *error);

/* Adds the caller's mapping of a memfd, with a descriptor of its own. */
td_region *td_regions_borrow(td_regions *regions, int memfd, void *base, size_t size,
                             bool shareable, td_error *error);

/* The region that holds all these bytes, or NULL. */
td_region *td_regions_find(const td_regions *regions, const void *bytes, size_t size);

/* The region through which the daemon can reach these elements, or NULL. */
const td_region *td_regions_sharing(const td_regions *regions, td_dtype dtype, const void *bytes,
                                    size_t size);

/* Gives up on sharing it, which frees its descriptor. */
void td_region_stop_sharing(td_region *region);

/* As that, and the daemon's mapping is from now on another copy of its contents. */
void td_region_revoke(td_region *region);

void td_regions_remove(td_regions *regions, td_region *region);
void td_regions_destroy(td_regions *regions);
