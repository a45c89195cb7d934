/* A connection's shared memory, and the descriptors that wait to become some.
 *
 * For the loop thread only. A region stays mapped, and keeps its index, until it is detached. */
#pragma once

#include "kernels/counts.h"
#include "proto/error.h"

#include <sys/types.h>

enum { MAX_REGIONS = 64, MAX_REGIONS_IN_ALL = 16384, MAX_DESCRIPTORS = 64 };

/* In place of a descriptor: none was sent, or the daemon had no number left to receive it in. */
enum { NO_DESCRIPTOR = -1, LOST_DESCRIPTOR = -2 };

typedef struct {
    int items[MAX_DESCRIPTORS];
    size_t count;
} descriptor_queue;

/* Takes the descriptor over, even when it fails, with `protocol`. */
bool descriptors_push(descriptor_queue *queue, int descriptor, td_error *error);

/* The oldest, which the caller is to close, or NO_DESCRIPTOR. */
int descriptors_pop(descriptor_queue *queue);

void descriptors_clear(descriptor_queue *queue);

/* Over all connections. */
typedef struct {
    size_t count, bytes;
    size_t max_bytes_each; /* of one connection's regions */
} region_totals;

struct region {
    uint64_t number;
    char *data;
    size_t size;
    ino_t file;     /* one memfd may be attached twice */
    unsigned index; /* in the table */
};

struct region_table {
    region_totals *totals;
    uint64_t last_number;
    struct region *items[MAX_REGIONS];
};

/* The descriptor stays the caller's. */
const struct region *regions_attach(struct region_table *regions, int descriptor, td_error *error);

/* Fails with not_found. */
const struct region *regions_find(const struct region_table *regions, uint64_t number,
                                  td_error *error);

/* No job may be using it. */
void regions_detach(struct region_table *regions, const struct region *region);
void regions_clear(struct region_table *regions);

/* Bytes of a region that a request reads or writes. */
struct extent {
    const struct region *region;
    size_t offset, bytes;
};

/* Checks that a tensor may have its first element at `offset`, and gives the bytes that it covers.
 * `reach` is from its lowest byte to its highest, counted from that element. */
bool region_locate(const struct region *region, size_t offset, size_t element_bytes, range reach,
                   struct extent *extent, td_error *error);

bool extents_overlap(const struct extent *a, const struct extent *b);
