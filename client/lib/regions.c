#include "client/lib/regions.h"

#include "client/lib/request.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ALIGNMENT = 64, OWN_REGIONS = 48, LEAST_PACKED_BYTES = 4 << 20 };

static bool map(td_region *region, bool shareable) {
    if (shareable) {
        region->descriptor = memfd_create("tensord", MFD_CLOEXEC | MFD_ALLOW_SEALING);
        if (region->descriptor < 0 || ftruncate(region->descriptor, (off_t)region->size) != 0 ||
            fcntl(region->descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0)
            return false;
    }
    region->base =
        mmap(NULL, region->size, PROT_READ | PROT_WRITE,
             shareable ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, region->descriptor, 0);
    return region->base != MAP_FAILED;
}

/* Linux charges a shared page to the cgroup that touches it first, which must not be the daemon's.
 * A read is enough. The daemon refuses more than the RAM, so that is left alone. */
static void touch_pages(const char *bytes, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    if (size / page >= (size_t)sysconf(_SC_PHYS_PAGES))
        return;
    const volatile char *memory = bytes;
    for (size_t offset = 0; offset < size; offset += page)
        (void)memory[offset];
    (void)memory[size - 1];
}

static td_region *new_region(td_regions *regions, size_t size, td_error *error) {
    td_region *region = malloc(sizeof *region);
    if (!region) {
        td_out_of_memory(error);
        return NULL;
    }
    *region = (td_region){.base = MAP_FAILED, .size = size, .descriptor = -1};
    LIST_INSERT_HEAD(&regions->list, region, in_list);
    regions->count++;
    return region;
}

static td_region *add_region(td_regions *regions, size_t size, bool shareable, td_error *error) {
    td_region *region = new_region(regions, size, error);
    if (!region)
        return NULL;
    if (!map(region, shareable)) {
        td_error_set(error, errno == ENOMEM ? TD_NO_MEMORY : TD_SYSTEM, "cannot map %zu bytes: %s",
                     size, strerror(errno));
        td_regions_remove(regions, region);
        return NULL;
    }
    regions->bytes += size;
    return region;
}

static td_region *find_room(const td_regions *regions, size_t size) {
    td_region *region;
    LIST_FOREACH (region, &regions->list, in_list) {
        if (region->used + size <= region->size)
            break;
    }
    return region;
}

td_region *td_regions_allocate(td_regions *regions, size_t size, bool shareable, void **space,
                               td_error *error) {
    size = MAX(size, 1);
    bool packed = regions->count >= OWN_REGIONS;
    td_region *region = packed ? find_room(regions, size) : NULL;
    if (!region) {
        /* Each packed region doubles the total, so that a few hold any number of tensors. */
        size_t least = packed ? MAX(regions->bytes, LEAST_PACKED_BYTES) : 0;
        region = add_region(regions, MAX(size, least), shareable, error);
    }
    if (!region)
        return NULL;
    *space = region->base + region->used;
    if (region->descriptor >= 0)
        touch_pages(*space, size);
    region->used += (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    region->tensors++;
    return region;
}

static bool check_memfd(const td_regions *regions, int memfd, const void *base, size_t size,
                        td_error *error) {
    struct stat status;
    int seals = fcntl(memfd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(memfd, &status) != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the descriptor is not a memfd that is sealed with F_SEAL_SHRINK");
    if (!base || base == MAP_FAILED || size == 0 || size > (size_t)status.st_size)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "expected a mapping of 1 to %zu bytes, got %zu at %p",
                       (size_t)status.st_size, size, base);
    return !td_regions_find(regions, base, 1) ||
           td_fail(error, TD_INVALID_ARGUMENT, "the memory is attached already");
}

td_region *td_regions_borrow(td_regions *regions, int memfd, void *base, size_t size,
                             bool shareable, td_error *error) {
    td_region *region =
        check_memfd(regions, memfd, base, size, error) ? new_region(regions, size, error) : NULL;
    if (!region)
        return NULL;
    region->borrowed = true;
    region->base = base;
    region->used = size;
    region->tensors = 1;
    if (!shareable)
        return region;
    region->descriptor = fcntl(memfd, F_DUPFD_CLOEXEC, 0);
    if (region->descriptor < 0) {
        td_error_set(error, TD_SYSTEM, "cannot keep the memfd: %s", strerror(errno));
        td_regions_remove(regions, region);
        return NULL;
    }
    touch_pages(base, size);
    return region;
}

td_region *td_regions_find(const td_regions *regions, const void *bytes, size_t size) {
    td_region *region;
    LIST_FOREACH (region, &regions->list, in_list) {
        size_t offset = (uintptr_t)bytes - (uintptr_t)region->base;
        /* One without tensors only awaits its removal, and the caller may have unmapped it. */
        if (region->tensors > 0 && offset < region->size && size <= region->size - offset)
            break;
    }
    return region;
}

const td_region *td_regions_sharing(const td_regions *regions, td_dtype dtype, const void *bytes,
                                    size_t size) {
    const td_region *region = td_regions_find(regions, bytes, size);
    bool usable = region && region->number && (uintptr_t)bytes % td_dtype_size(dtype) == 0;
    return usable ? region : NULL;
}

void td_region_stop_sharing(td_region *region) {
    if (region->descriptor >= 0)
        close(region->descriptor);
    region->descriptor = -1;
}

/* The pages change places in one step, so another thread that writes to them loses nothing.
 * MAP_POPULATE copies each at once, where a private mapping would else wait for a write. */
void td_region_revoke(td_region *region) {
    if (region->descriptor >= 0)
        (void)mmap(region->base, region->size, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, region->descriptor, 0);
    td_error_set(&region->refusal, TD_DISCONNECTED, "an abandoned request was using it");
    td_region_stop_sharing(region);
}

void td_regions_remove(td_regions *regions, td_region *region) {
    LIST_REMOVE(region, in_list);
    regions->count--;
    if (!region->borrowed && region->base != MAP_FAILED) {
        regions->bytes -= region->size;
        munmap(region->base, region->size);
    }
    td_region_stop_sharing(region);
    free(region);
}

void td_regions_destroy(td_regions *regions) {
    td_region *next = LIST_FIRST(&regions->list);
    while (next) {
        td_region *region = next;
        next = LIST_NEXT(region, in_list);
        td_regions_remove(regions, region);
    }
}
