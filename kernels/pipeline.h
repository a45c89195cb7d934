/* A computation of one or more steps: the kernels' whole face to their caller.
 *
 * One thread builds it: init, add each step, keep, arrange, place, start. After that it is
 * read-only, and is a list of phases. Any threads may run a phase's items, in any ranges and in any
 * order, once the phase before it is complete. The result is the same, bit for bit.
 *
 * Nothing here allocates, locks or starts a thread. The caller gives all memory, aligned to
 * PIPELINE_ALIGNMENT, and frees it when it likes; there is nothing to destroy. Only tensors, given
 * or placed, need no alignment at all. */
#pragma once

#include "kernels/table.h"

typedef struct pipeline pipeline;

enum {
    PIPELINE_ALIGNMENT = 64,
    PIPELINE_SCRATCH_BYTES = 3 << 20, /* what each thread brings to pipeline_run */
    PIPELINE_SPAN_BYTES = 4 << 20,    /* no span of a streamed result needs to be longer */
};

/* Building. */

size_t pipeline_bytes(size_t steps);

/* Makes an empty pipeline, with room for `steps`, in pipeline_bytes(steps) of memory. */
pipeline *pipeline_init(void *memory, size_t steps, isa set);

typedef struct {
    const operator_row *op;
    /* As schema_place puts them, and NULL for one that is absent. Not needed after the call. */
    const attribute *given[MAX_ARGS];
    bool streamed; /* for the last step only: it will be run in spans */
} step_call;

/* Checks a step and plans it, without reading any element: for a dry run, data may be NULL. Steps
 * are numbered from 0. An error names the argument, but not the step. */
bool pipeline_add(pipeline *line, const step_call *call, td_error *error);

/* Adds a step that copies a ATTRIBUTE_TENSOR or a ATTRIBUTE_RESULT. It can be run in spans. */
void pipeline_add_copy(pipeline *line, const attribute *source);

/* The dtype and shape of a step's result. */
const td_tensor *pipeline_result(const pipeline *line, size_t index);

/* Says that the caller wants this step's result, and will place it. The last is always kept. */
void pipeline_keep(pipeline *line, size_t index);

/* What a step first makes of one of its given tensors, such as a packed weight. It depends on that
 * tensor's contents, the instruction set and the key alone, so a caller may cache it. */
typedef struct {
    const void *source; /* the tensor's data */
    uint64_t key;
    size_t bytes;
} derived_form;

/* False if the step has none, or derives it from an earlier step's result. */
bool pipeline_form(const pipeline *line, size_t index, derived_form *form);

/* Puts a step's form in the caller's memory rather than in the arena. If that is `filled`, the work
 * of making it is skipped. Otherwise it is filled once every phase has run. */
void pipeline_keep_form(pipeline *line, size_t index, void *memory, bool filled);

/* Fuses steps, and lays out all that is not kept. Returns the bytes of arena that this takes, which
 * may be 0, or more than any machine has. */
size_t pipeline_arrange(pipeline *line);

/* Says where a kept step's result goes. A streamed one is not placed. */
void pipeline_place(pipeline *line, size_t index, void *data);

void pipeline_start(pipeline *line, void *arena);

/* Running. */

typedef struct {
    int64_t items;  /* may be 0 */
    double item_ns; /* a rough guess at an item's time on one core: at most a millisecond or so */
    size_t step;    /* whose work it is, for a message */
} phase_size;

/* Both hold from pipeline_arrange on. There is always a phase, and the last writes the result. */
size_t pipeline_phase_count(const pipeline *line);
phase_size pipeline_phase(const pipeline *line, size_t index);

/* Items of the last phase, and the consecutive bytes of the result that they write. */
typedef struct {
    int64_t first, last;
    size_t offset, bytes;
} result_span;

/* The span that starts at item `first`, which is 0 or the `last` of a span. It is as long as fits
 * in `wanted` bytes; if none does, it is the shortest, and within PIPELINE_SPAN_BYTES. */
result_span pipeline_span(const pipeline *line, int64_t first, size_t wanted);

typedef struct {
    size_t phase;
    int64_t first, last; /* the items from `first` to `last` - 1 */
    void *scratch;       /* this thread's own */
    /* In the last phase of a streamed result: where the span that holds these items goes, and its
     * offset. Otherwise NULL and 0. */
    void *span_data;
    size_t span_offset;
} pipeline_slice;

/* Fails only on an element's value, such as a label out of range. */
bool pipeline_run(const pipeline *line, const pipeline_slice *slice, td_error *error);
