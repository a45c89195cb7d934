/* Plans and runs composed calls, with each tensor in a block of its own for the sanitizer to watch.
 *
 * A result must not depend on what memory held before, on how items are grouped, or on streaming.
 * Of a computation that is too long, only the first and the last items run, on tensors that exist
 * as address space alone: that is where an index would overflow. */
#include "graph/compile.h"
#include "graph/execution.h"
#include "tests/fuzz/compose.h"
#include "tests/fuzz/target.h"
#include "tests/kernels/tensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define VAST_BYTES ((size_t)(TD_MAX_COUNT + 1) * sizeof(double))
#define BUDGET_NS 3e5
#define LONGEST_ITEM_NS 2e7

enum {
    SMALL_BYTES = 256 << 10,
    ARENA_BYTES = 16 << 20,
    DIRTY_BYTES = 32 << 10,
    MAX_GIVEN = MAX_COMPOSED * MAX_ARGS,
    MAX_BLOCKS = 2 * (MAX_GIVEN + 8),
};

static void *blocks[MAX_BLOCKS];
static size_t block_count;
static char *vast_zeros, *vast_result, *scratch;

static void *new_block(size_t bytes, int dirt) {
    void *block;
    REQUIRE(block_count < MAX_BLOCKS && posix_memalign(&block, BLOCK_ALIGNMENT, bytes) == 0);
    return blocks[block_count++] = memset(block, dirt, bytes < SMALL_BYTES ? bytes : SMALL_BYTES);
}

struct trial {
    struct plan *plan;
    struct execution execution;
    const void *inputs[MAX_GIVEN];
    void *output;
    packing_buffer packings[MAX_COMPOSED];
    size_t last_phase, result_bytes;
    double last_phase_ns;
    int dirt;
    bool backwards;
};

/* Its elements are small whole numbers, which make ties, and mostly indices that are in range. */
static struct value *make_input(struct graph *graph, const td_tensor *tensor,
                                const int64_t *strides, void *context) {
    struct trial *trial = context;
    view layout = view_row_major(tensor);
    if (strides)
        memcpy(layout.strides, strides, sizeof layout.strides);
    range extent = view_extent(&layout);
    int64_t size = (int64_t)td_dtype_size(tensor->dtype), bytes = length_of(extent) * size;
    td_tensor all = {tensor->dtype, .data = vast_zeros};
    if (bytes <= SMALL_BYTES)
        all.data = new_block((size_t)bytes, 0);
    bool is_float = all.dtype == TD_FLOAT32 || all.dtype == TD_FLOAT64;
    for (int64_t i = 0; bytes <= SMALL_BYTES && i < length_of(extent); i++) {
        int64_t number = i * 7 % 11;
        number = is_float ? number - 4 : all.dtype == TD_UINT8 ? number * 25 : number / 8;
        set_element(all, i, (double)number);
    }
    trial->inputs[graph->input_count] = (char *)all.data - extent.first * size;
    return graph_input(graph, tensor, strides);
}

static void compile(struct trial *trial, const composition *made, bool streamed) {
    struct graph graph;
    graph_init(&graph, &heap_allocator, isa_best());
    struct value *results[MAX_COMPOSED];
    size_t last_result = 0;
    for (size_t i = 0; i < made->count; i++) {
        struct node *node = add_call(&graph, &made->calls[i], results, make_input, trial);
        REQUIRE(node);
        results[last_result = i] = node->results[0];
    }
    graph_set_outputs(&graph, &results[last_result], 1);
    REQUIRE(trial->plan = graph_compile(&graph, (compile_options){streamed}));
    graph_destroy(&graph);
}

/* False if there is nothing to run, or the phases before the last are too much. */
static bool prepare(struct trial *trial, const composition *made, bool streamed) {
    *trial = (struct trial){.dirt = streamed ? 0xff : 0, .backwards = streamed};
    compile(trial, made, streamed);
    const struct plan *plan = trial->plan;
    size_t memory = plan->arena_bytes;
    for (size_t i = 0; i < plan->packing_count; i++)
        memory += plan->packings[i].bytes;
    double earlier_ns = 0;
    for (const plan_phase_info *phase = plan->phases; phase < plan->phases + plan->phase_count;
         phase++) {
        REQUIRE(phase->items >= 0);
        REQUIRE(phase->items == 0 || memory > ARENA_BYTES || phase->item_ns <= LONGEST_ITEM_NS);
        earlier_ns += trial->last_phase_ns;
        trial->last_phase_ns = (double)phase->items * phase->item_ns;
    }
    trial->result_bytes = td_tensor_bytes(&plan->outputs[0]);
    if (trial->result_bytes == 0 || memory > ARENA_BYTES || earlier_ns > BUDGET_NS)
        return false;
    trial->last_phase = plan->phase_count - 1;
    if (!streamed)
        trial->output = trial->result_bytes > SMALL_BYTES
                            ? vast_result
                            : new_block(trial->result_bytes, trial->dirt);
    for (size_t i = 0; i < plan->packing_count; i++)
        trial->packings[i].data = new_block(plan->packings[i].bytes, trial->dirt);
    trial->execution =
        (struct execution){plan, trial->inputs, &trial->output,
                           new_block(plan->arena_bytes, trial->dirt), trial->packings};
    return true;
}

static bool run_slice(const struct trial *trial, execution_slice slice) {
    td_error error;
    slice.scratch = memset(scratch, trial->dirt, DIRTY_BYTES);
    execution_slice later = slice;
    later.first = slice.last = trial->backwards ? (slice.first + slice.last) / 2 : slice.last;
    return execution_run(&trial->execution, &later, &error) &&
           execution_run(&trial->execution, &slice, &error);
}

static bool run_earlier_phases(const struct trial *trial) {
    for (size_t i = 0; i < trial->last_phase; i++) {
        if (!run_slice(trial, (execution_slice){i, 0, trial->plan->phases[i].items}))
            return false;
    }
    return true;
}

/* True if the whole result is there. */
static bool run_in_place(const struct trial *trial) {
    int64_t items = trial->plan->phases[trial->last_phase].items;
    if (trial->last_phase_ns <= BUDGET_NS && trial->result_bytes <= SMALL_BYTES)
        return run_slice(trial, (execution_slice){trial->last_phase, 0, items});
    run_slice(trial, (execution_slice){trial->last_phase, 0, 1});
    run_slice(trial, (execution_slice){trial->last_phase, items - 1, items});
    if (trial->result_bytes > SMALL_BYTES)
        madvise(vast_result, VAST_BYTES, MADV_DONTNEED);
    return false;
}

/* Without a result to expect, it only looks at the first span. */
static void run_in_spans(const struct trial *trial, const char *expected) {
    size_t done = 0;
    for (int64_t first = 0; first < trial->plan->phases[trial->last_phase].items;) {
        output_span span = plan_span(trial->plan, first, 0);
        REQUIRE(span.offset == done && span.last > first && span.bytes <= PLAN_SPAN_BYTES);
        REQUIRE(span.bytes <= trial->result_bytes - done);
        char *chunk = new_block(span.bytes, trial->dirt);
        execution_slice slice = {
            trial->last_phase, first, expected ? span.last : 1, NULL, chunk, done};
        bool has_run = run_slice(trial, slice);
        if (!expected)
            return;
        REQUIRE(has_run && memcmp(chunk, expected + done, span.bytes) == 0);
        free(blocks[--block_count]);
        done += span.bytes;
        first = span.last;
    }
    REQUIRE(done == trial->result_bytes);
}

/* The rows beyond a COUNTED operator's count are not written, so its results cannot be compared. */
static bool has_counted_call(const composition *made) {
    for (size_t i = 0; i < made->count; i++) {
        if (operator_find(td_text_of(made->calls[i].op))->traits & COUNTED)
            return true;
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    composition made = compose(bytes, size);
    for (size_t i = 0; i < made.count && getenv("TENSORD_SHOW_CALLS"); i++)
        fprintf(stderr, "%s\n", describe_call(&made.calls[i]));
    struct trial whole = {0}, streamed = {0};
    if (made.count > 0 && prepare(&whole, &made, false) && run_earlier_phases(&whole)) {
        const char *expected =
            run_in_place(&whole) && !has_counted_call(&made) ? whole.output : NULL;
        if (prepare(&streamed, &made, true) && run_earlier_phases(&streamed))
            run_in_spans(&streamed, expected);
    }
    plan_destroy(whole.plan);
    plan_destroy(streamed.plan);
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
    scratch = aligned_alloc(BLOCK_ALIGNMENT, PLAN_SCRATCH_BYTES);
    compose_examples(add_example);
}
