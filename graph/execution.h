/* A plan bound to memory.
 *
 * The caller fills in the struct and owns all that it points to; nothing here allocates, locks or
 * starts a thread. Any threads may run a phase's items, in any ranges and in any order, once the
 * phase before it is complete. The result is the same, bit for bit. */
#pragma once

#include "graph/plan.h"

/* Aligned memory for one of plan->packings. Unless it is `filled`, the execution fills it. Steps
 * run one after another, so those that the caller does not keep may all share one buffer. */
typedef struct {
    void *data;
    bool filled;
} packing_buffer;

/* Inputs and outputs need no alignment, and an empty one may be NULL. No output overlaps an input
 * or another output. */
struct execution {
    const struct plan *plan;
    const void *const *inputs; /* the first element of each */
    void *const *outputs;      /* that of a streamed one is not read */
    void *arena;               /* plan->arena_bytes, aligned to BLOCK_ALIGNMENT */
    const packing_buffer *packings;
};

/* Those of plan->phases[phase], or 0 where the phase would fill a packing that is filled. */
int64_t execution_items(const struct execution *execution, size_t phase);

/* Items of the last phase, and the consecutive bytes of the streamed output that they write. */
typedef struct {
    int64_t first, last;
    size_t offset, bytes;
} output_span;

/* The span that starts at item `first`, which is 0 or the `last` of a span. It is as long as fits
 * in `wanted` bytes; if none does, it is the shortest, and within PLAN_SPAN_BYTES. For a streamed
 * plan whose last output is not empty. */
output_span plan_span(const struct plan *plan, int64_t first, size_t wanted);

typedef struct {
    size_t phase;
    int64_t first, last; /* the items from `first` to `last` - 1 */
    void *scratch;       /* this thread's own PLAN_SCRATCH_BYTES, aligned */
    /* In the phase that writes a streamed output: where the span that holds these items goes, and
     * its offset. Otherwise NULL and 0. */
    void *span_data;
    size_t span_offset;
} execution_slice;

/* Fails only on an element's value, such as an index out of range. In a model, the error names the
 * node. */
bool execution_run(const struct execution *execution, const execution_slice *slice,
                   td_error *error);

/* Runs every phase of a plan that is not streamed, on the calling thread. An error names no node.
 */
bool execution_run_all(const struct execution *execution, void *scratch, td_error *error);
