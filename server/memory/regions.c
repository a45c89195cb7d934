#include "server/memory/regions.h"

#include "server/base/disposal.h"
#include "server/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* A region takes only address space of the daemon's, and this is a quarter of that. */
#define MAX_BYTES_IN_ALL ((size_t)1 << 45)

bool descriptors_push(descriptor_queue *queue, int descriptor, td_error *error) {
    if (queue->count < MAX_DESCRIPTORS) {
        queue->items[queue->count++] = descriptor;
        return true;
    }
    dispose_of_descriptor(descriptor);
    return td_fail(error, TD_PROTOCOL, "more than %d descriptors are waiting for an attach",
                   MAX_DESCRIPTORS);
}

int descriptors_pop(descriptor_queue *queue) {
    if (queue->count == 0)
        return NO_DESCRIPTOR;
    int oldest = queue->items[0];
    memmove(queue->items, queue->items + 1, --queue->count * sizeof oldest);
    return oldest;
}

void descriptors_clear(descriptor_queue *queue) {
    while (queue->count > 0)
        dispose_of_descriptor(descriptors_pop(queue));
}

/* A file that can shrink, or run out of huge pages, turns a read of its mapping into SIGBUS. */
static bool check_file(int descriptor, struct stat *status, td_error *error) {
    if (descriptor == NO_DESCRIPTOR)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "attach needs a descriptor, sent by SCM_RIGHTS on a Unix socket");
    if (descriptor == LOST_DESCRIPTOR)
        return td_fail(error, TD_OVERLOADED, "the daemon is out of descriptors");
    int seals = fcntl(descriptor, F_GET_SEALS);
    struct statfs system;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(descriptor, &system) != 0 ||
        system.f_type != TMPFS_MAGIC || fstat(descriptor, status) != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "expected a memfd, not hugetlb, that is sealed with F_SEAL_SHRINK");
    return status->st_size > 0 || td_fail(error, TD_INVALID_ARGUMENT, "the memfd is empty");
}

static size_t attached_bytes(const struct region_table *regions) {
    size_t bytes = 0;
    for (size_t i = 0; i < MAX_REGIONS; i++)
        bytes += regions->items[i] ? regions->items[i]->size : 0;
    return bytes;
}

/* An empty memfd costs its client nothing, so the RAM is a limit for each connection, not for all.
 */
static bool find_room(const struct region_table *regions, size_t size, unsigned *index,
                      td_error *error) {
    const region_totals *totals = regions->totals;
    if (size > totals->max_bytes_each)
        return td_fail(error, TD_TOO_LARGE, "a region of %zu bytes is larger than the RAM, %zu",
                       size, totals->max_bytes_each);
    if (size > totals->max_bytes_each - attached_bytes(regions))
        return td_fail(error, TD_OVERLOADED, "a connection's regions may not exceed the RAM, %zu",
                       totals->max_bytes_each);
    if (totals->count == MAX_REGIONS_IN_ALL || size > MAX_BYTES_IN_ALL - totals->bytes)
        return td_fail(error, TD_OVERLOADED, "the daemon has %zu regions of %zu bytes already",
                       totals->count, totals->bytes);
    for (*index = 0; *index < MAX_REGIONS; ++*index) {
        if (!regions->items[*index])
            return true;
    }
    return td_fail(error, TD_OVERLOADED, "a connection may have %d regions", MAX_REGIONS);
}

const struct region *regions_attach(struct region_table *regions, int descriptor, td_error *error) {
    struct stat status;
    unsigned index;
    if (!check_file(descriptor, &status, error) ||
        !find_room(regions, (size_t)status.st_size, &index, error))
        return NULL;
    size_t size = (size_t)status.st_size;
    struct region *region = malloc(sizeof *region);
    void *data =
        region ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
    if (data == MAP_FAILED) {
        td_error_set(error, !region || errno == ENOMEM ? TD_OVERLOADED : TD_INVALID_ARGUMENT,
                     "cannot map the memfd for reading and writing: %s", strerror(errno));
        free(region);
        return NULL;
    }
    *region = (struct region){++regions->last_number, data, size, status.st_ino, index};
    regions->totals->count++;
    regions->totals->bytes += size;
    return regions->items[index] = region;
}

const struct region *regions_find(const struct region_table *regions, uint64_t number,
                                  td_error *error) {
    for (size_t i = 0; i < MAX_REGIONS; i++) {
        if (regions->items[i] && regions->items[i]->number == number)
            return regions->items[i];
    }
    td_error_set(error, TD_NOT_FOUND, "this connection has no region %" PRIu64, number);
    return NULL;
}

void regions_detach(struct region_table *regions, const struct region *region) {
    struct region **item = &regions->items[region->index];
    regions->totals->count--;
    regions->totals->bytes -= region->size;
    dispose_of_mapping(region->data, region->size);
    free(*item);
    *item = NULL;
}

void regions_clear(struct region_table *regions) {
    for (size_t i = 0; i < MAX_REGIONS; i++) {
        if (regions->items[i])
            regions_detach(regions, regions->items[i]);
    }
}

bool region_locate(const struct region *region, size_t offset, size_t element_bytes, range reach,
                   struct extent *extent, td_error *error) {
    size_t before = (size_t)-reach.first;
    if (offset % element_bytes != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "expected an offset that is a multiple of %zu, got %zu", element_bytes,
                       offset);
    if (before > offset)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the strides reach %zu bytes back from offset %zu, out of region %" PRIu64,
                       before, offset, region->number);
    *extent = (struct extent){region, offset - before, (size_t)length_of(reach)};
    return (extent->offset <= region->size && extent->bytes <= region->size - extent->offset) ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "%zu bytes at offset %zu do not fit in region %" PRIu64 ", which has %zu",
                   extent->bytes, extent->offset, region->number, region->size);
}

bool extents_overlap(const struct extent *a, const struct extent *b) {
    return a->region->file == b->region->file &&
           MAX(a->offset, b->offset) < MIN(a->offset + a->bytes, b->offset + b->bytes);
}
