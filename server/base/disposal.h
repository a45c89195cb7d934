/* Gives memory and descriptors back to the system, on a thread of its own.
 *
 * Letting go of a file or a mapping frees its pages, at about half a second for each GiB, and a
 * client decides how many there are. These calls return at once, unless the thread cannot be
 * started or is far behind: then the caller does the work. Any thread may call them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* As munmap. */
void dispose_of_mapping(void *data, size_t bytes);

/* As close, for a descriptor that came from a client or may hold some that did. Takes a
 * negative one too. */
void dispose_of_descriptor(int descriptor);

/* As malloc_trim: gives back the free pages that malloc has kept. */
void dispose_of_free_pages(void);

/* Whether anything has yet to be given back. */
bool disposal_is_busy(void);
