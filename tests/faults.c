#include "tests/faults.h"

#include <errno.h>
#include <msgpack.h>
#include <search.h>
#include <sys/mman.h>

fault_plan *faults;

bool allocation_fails(void) {
    if (!faults)
        return false;
    long number = ++faults->allocations, doomed = faults->doomed;
    if (doomed == 0 || number < doomed || (number > doomed && !faults->lasting))
        return false;
    errno = ENOMEM;
    return true;
}

__typeof__(aligned_alloc) __real_aligned_alloc, __wrap_aligned_alloc;
void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return allocation_fails() ? NULL : __real_aligned_alloc(alignment, size);
}

__typeof__(malloc) __real_malloc, __wrap_malloc;
void *__wrap_malloc(size_t size) {
    return allocation_fails() ? NULL : __real_malloc(size);
}

__typeof__(calloc) __real_calloc, __wrap_calloc;
void *__wrap_calloc(size_t count, size_t size) {
    return allocation_fails() ? NULL : __real_calloc(count, size);
}

__typeof__(realloc) __real_realloc, __wrap_realloc;
void *__wrap_realloc(void *old, size_t size) {
    return allocation_fails() ? NULL : __real_realloc(old, size);
}

__typeof__(strdup) __real_strdup, __wrap_strdup;
char *__wrap_strdup(const char *text) {
    return allocation_fails() ? NULL : __real_strdup(text);
}

__typeof__(mmap) __real_mmap, __wrap_mmap;
void *__wrap_mmap(void *at, size_t size, int access, int flags, int file, off_t offset) {
    return allocation_fails() ? MAP_FAILED : __real_mmap(at, size, access, flags, file, offset);
}

__typeof__(msgpack_zone_init) __real_msgpack_zone_init, __wrap_msgpack_zone_init;
bool __wrap_msgpack_zone_init(msgpack_zone *zone, size_t size) {
    return allocation_fails() ? false : __real_msgpack_zone_init(zone, size);
}

__typeof__(msgpack_zone_malloc_expand) __real_msgpack_zone_malloc_expand,
    __wrap_msgpack_zone_malloc_expand;
void *__wrap_msgpack_zone_malloc_expand(msgpack_zone *zone, size_t size) {
    return allocation_fails() ? NULL : __real_msgpack_zone_malloc_expand(zone, size);
}

/* msgpack-c allocates out of the linker's sight, but only for a message that outgrows its zone. */
__typeof__(msgpack_unpack) __real_msgpack_unpack, __wrap_msgpack_unpack;
msgpack_unpack_return __wrap_msgpack_unpack(const char *bytes, size_t size, size_t *used,
                                            msgpack_zone *zone, msgpack_object *root) {
    return size > 1000 && allocation_fails() ? MSGPACK_UNPACK_NOMEM_ERROR
                                             : __real_msgpack_unpack(bytes, size, used, zone, root);
}

/* Nothing here asks for a fixed address, which would be a fifth argument. */
__typeof__(mremap) __real_mremap, __wrap_mremap;
void *__wrap_mremap(void *old, size_t old_size, size_t size, int flags, ...) {
    return allocation_fails() ? MAP_FAILED : __real_mremap(old, old_size, size, flags);
}

__typeof__(open_memstream) __real_open_memstream, __wrap_open_memstream;
FILE *__wrap_open_memstream(char **text, size_t *length) {
    return allocation_fails() ? NULL : __real_open_memstream(text, length);
}

/* It allocates only for a new key. */
__typeof__(tsearch) __real_tsearch, __wrap_tsearch;
void *__wrap_tsearch(const void *key, void **root, __compar_fn_t compare) {
    return !tfind(key, root, compare) && allocation_fails() ? NULL
                                                            : __real_tsearch(key, root, compare);
}
