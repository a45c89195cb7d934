/* Memory for small blocks, with an exact count of what it wastes.
 *
 * A slab is a mapping that is cut into objects of one size. A page goes back to the system when no
 * object in use touches it. So the only waste is the free space on pages that are partly in use,
 * which the budget can count; malloc would keep an unknown amount. For the loop thread only. */
#pragma once

#include "server/base/list.h"
#include "server/base/units.h"

#define MIN_OBJECT_BYTES ((size_t)128)
#define MAX_OBJECT_BYTES (128 * KIB)

struct slab;

/* `open` lists the slabs with a free object of this size, which is a multiple of 64. Sets `slab`,
 * for slab_release, and updates `wasted`. NULL if the system has no memory. */
void *slab_take(list *open, size_t object_bytes, struct slab **slab, size_t *wasted);

void slab_release(list *open, struct slab *slab, void *object, size_t *wasted);
