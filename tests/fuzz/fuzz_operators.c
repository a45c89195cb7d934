/* Plans and runs composed calls, with each tensor in a block of its own for the sanitizer to watch.
 *
 * A result must not depend on what memory held before, on how items are grouped, or on streaming.
 * Of a computation that is too long, only the first and the last items run, on tensors that exist
 * as address space alone: that is where an index would overflow. */
#include "kernels/counts.h"
#include "tests/fuzz/compose.h"
#include "tests/fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define VAST_BYTES ((size_t)TD_MAX_COUNT * sizeof(double))
#define BUDGET_NS 3e5
#define LONGEST_ITEM_NS 2e7

enum {
    SMALL_BYTES = 256 << 10,
    ARENA_BYTES = 16 << 20,
    DIRTY_BYTES = 32 << 10,
    MAX_BLOCKS = MAX_COMPOSED * MAX_TENSOR_ARGS + 8,
};

static void *blocks[MAX_BLOCKS];
static size_t block_count;
static char *vast_zeros, *vast_result, *scratch;

static void *new_block(size_t bytes, int dirt) {
    void *block;
    REQUIRE(block_count < MAX_BLOCKS && posix_memalign(&block, PIPELINE_ALIGNMENT, bytes) == 0);
    return blocks[block_count++] = memset(block, dirt, bytes < SMALL_BYTES ? bytes : SMALL_BYTES);
}

/* Small whole numbers, which make ties, and mostly make labels that are in range. */
static void fill(const td_tensor *tensor) {
    for (int64_t i = 0, count = td_tensor_count(tensor); i < count; i++) {
        int number = (int)(i * 7 % 11);
        if (tensor->dtype == TD_FLOAT32)
            ((float *)tensor->data)[i] = (float)number - 4;
        else if (tensor->dtype == TD_FLOAT64)
            ((double *)tensor->data)[i] = number - 4;
        else if (tensor->dtype == TD_UINT8)
            ((uint8_t *)tensor->data)[i] = (uint8_t)(number * 25);
        else
            ((int64_t *)tensor->data)[i] = number / 8;
    }
}

static void give_data(call *made) {
    for (argument *arg = made->args; arg < made->args + made->count; arg++) {
        td_tensor *tensor = &arg->value.tensor;
        if (arg->value.kind != ATTRIBUTE_TENSOR)
            continue;
        size_t bytes = td_tensor_bytes(tensor);
        tensor->data = bytes > SMALL_BYTES ? vast_zeros : new_block(bytes, 0);
        if (bytes <= SMALL_BYTES)
            fill(tensor);
    }
}

typedef struct {
    pipeline *line;
    size_t last_phase, result_bytes;
    double last_phase_ns;
    int dirt;
    bool backwards;
} trial;

/* False if the phases before the last are too much to run. */
static bool prepare(trial *run, const composition *made, bool streamed, char **result) {
    *run = (trial){.dirt = streamed ? 0xff : 0, .backwards = streamed};
    run->line =
        pipeline_init(new_block(pipeline_bytes(made->count), run->dirt), made->count, isa_best());
    td_error error;
    for (size_t i = 0; i < made->count; i++)
        REQUIRE(add_call(run->line, &made->calls[i], streamed && i + 1 == made->count, &error));
    size_t arena_bytes = pipeline_arrange(run->line);
    run->last_phase = pipeline_phase_count(run->line) - 1;
    run->result_bytes = td_tensor_bytes(pipeline_result(run->line, made->count - 1));
    double earlier_ns = 0;
    for (size_t i = 0; i <= run->last_phase; i++) {
        phase_size size = pipeline_phase(run->line, i);
        REQUIRE(size.items >= 0);
        REQUIRE(size.items == 0 || arena_bytes > ARENA_BYTES || size.item_ns <= LONGEST_ITEM_NS);
        earlier_ns += run->last_phase_ns;
        run->last_phase_ns = (double)size.items * size.item_ns;
    }
    if (arena_bytes > ARENA_BYTES || earlier_ns > BUDGET_NS)
        return false;
    if (!streamed) {
        *result =
            run->result_bytes > SMALL_BYTES ? vast_result : new_block(run->result_bytes, run->dirt);
        pipeline_place(run->line, made->count - 1, *result);
    }
    pipeline_start(run->line, new_block(arena_bytes, run->dirt));
    return true;
}

static bool run_slice(const trial *run, pipeline_slice slice) {
    td_error error;
    slice.scratch = memset(scratch, run->dirt, DIRTY_BYTES);
    pipeline_slice later = slice;
    later.first = slice.last = run->backwards ? (slice.first + slice.last) / 2 : slice.last;
    return (later.first == later.last || pipeline_run(run->line, &later, &error)) &&
           (slice.first == slice.last || pipeline_run(run->line, &slice, &error));
}

static bool run_earlier_phases(const trial *run) {
    for (size_t i = 0; i < run->last_phase; i++) {
        if (!run_slice(run, (pipeline_slice){i, 0, pipeline_phase(run->line, i).items}))
            return false;
    }
    return true;
}

/* True if the whole result is there. */
static bool run_in_place(const trial *run) {
    int64_t items = pipeline_phase(run->line, run->last_phase).items;
    if (run->last_phase_ns <= BUDGET_NS && run->result_bytes <= SMALL_BYTES)
        return run_slice(run, (pipeline_slice){run->last_phase, 0, items});
    run_slice(run, (pipeline_slice){run->last_phase, 0, 1});
    run_slice(run, (pipeline_slice){run->last_phase, items - 1, items});
    if (run->result_bytes > SMALL_BYTES)
        madvise(vast_result, VAST_BYTES, MADV_DONTNEED);
    return false;
}

/* Without a result to expect, it only looks at the first span. */
static void run_in_spans(const trial *run, const char *expected) {
    size_t done = 0;
    for (int64_t first = 0; first < pipeline_phase(run->line, run->last_phase).items;) {
        result_span span = pipeline_span(run->line, first, 0);
        REQUIRE(span.offset == done && span.last > first && span.bytes <= PIPELINE_SPAN_BYTES);
        REQUIRE(span.bytes <= run->result_bytes - done);
        char *chunk = new_block(span.bytes, run->dirt);
        pipeline_slice slice = {run->last_phase, first, expected ? span.last : 1, NULL,
                                chunk,           done};
        bool has_run = run_slice(run, slice);
        if (!expected)
            return;
        REQUIRE(has_run && memcmp(chunk, expected + done, span.bytes) == 0);
        free(blocks[--block_count]);
        done += span.bytes;
        first = span.last;
    }
    REQUIRE(done == run->result_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    composition made = compose(bytes, size);
    for (size_t i = 0; i < made.count; i++) {
        if (getenv("TENSORD_SHOW_CALLS"))
            fprintf(stderr, "%s\n", describe_call(&made.calls[i]));
        give_data(&made.calls[i]);
    }
    trial run;
    char *result;
    if (made.count > 0 && prepare(&run, &made, false, &result) && run_earlier_phases(&run)) {
        const char *expected = run_in_place(&run) ? result : NULL;
        if (prepare(&run, &made, true, NULL) && run_earlier_phases(&run))
            run_in_spans(&run, expected);
    }
    while (block_count > 0)
        free(blocks[--block_count]);
    return 0;
}

static char *map_vast(int access) {
    char *start =
        mmap(NULL, VAST_BYTES, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(start != MAP_FAILED);
    madvise(start, VAST_BYTES, MADV_NOHUGEPAGE);
    return start;
}

static void add_example(const composition *made, const uint8_t *bytes, size_t size) {
    (void)made;
    add_seed(bytes, size);
}

void set_up_target(void) {
    vast_zeros = map_vast(PROT_READ);
    vast_result = map_vast(PROT_READ | PROT_WRITE);
    scratch = aligned_alloc(PIPELINE_ALIGNMENT, PIPELINE_SCRATCH_BYTES);
    compose_examples(add_example);
}
