/* Memory between two pages that fault, filled with NaN. */
#pragma once

#include <stddef.h>

enum { NOT_A_NUMBER = 0xff };

typedef enum { AT_START, AT_END, MISALIGNED } guard_side;

/* The memory starts at a guard page, ends as near to one as `alignment` allows, or starts one byte
 * after one. It lasts until release_guarded. */
void *take_guarded(size_t bytes, size_t alignment, guard_side side);

/* The pages are kept for reuse, since mapping is slow. */
void release_guarded(void);

/* PLAN_SCRATCH_BYTES, of which the start is NaN. */
void *guarded_scratch(void);
