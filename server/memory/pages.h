/* Anonymous mappings, with huge pages where they are large enough. Any thread may call this. */
#pragma once

#include "server/base/units.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define RED_ZONE_BYTES 64 /* between blocks, so that an overrun is seen */
#else
#define RED_ZONE_BYTES 0
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif

#define HUGE_PAGE_BYTES (2 * MIB)

/* `bytes` is a multiple of the page size. NULL on failure; munmap frees it. */
void *pages_map(size_t bytes);

/* Moves a mapping's pages to the start of a larger one. On failure, the old one stays. */
void *pages_grow(void *start, size_t bytes, size_t new_bytes);
