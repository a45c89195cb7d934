/* Holds a plan to the rule that an item is short, first by its own estimates and then by running
 * some items. The tensors are mapped lazily, so only the pages that those items touch exist.
 *
 * ITEM_SLOWDOWN is how much slower than a release this build may be. It is 0 where terabytes cannot
 * be mapped, and only the estimates are checked. */
#include "graph/execution.h"
#include "kernels/view.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/runner.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

/* An item should take about a millisecond. The measured limit leaves room for a slow or busy
 * machine: what it must catch grows with the shapes, and so is far beyond it. */
enum { MAX_ESTIMATE_NS = 3000000, MAX_MEASURED_NS = 25000000, ATTEMPTS = 4, MAX_INPUTS = 256 };

struct mapping {
    char *data;
    size_t bytes;
};

static struct mapping map_lazily(size_t bytes, int protection) {
    bytes += PLAN_SPAN_BYTES;
    char *data = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        fail_msg("cannot map %zu bytes of address space", bytes);
    madvise(data, bytes, MADV_NOHUGEPAGE);
    return (struct mapping){data, bytes};
}

static double thread_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* The first attempt pays for page faults, and any may be disturbed, so one quick one is enough. */
static void expect_short_item(const call *made, const struct execution *execution,
                              execution_slice slice) {
    double best = INFINITY, limit = (double)MAX_MEASURED_NS * ITEM_SLOWDOWN;
    for (int attempt = 0; attempt < ATTEMPTS && best > limit; attempt++) {
        td_error error = {0};
        double start = thread_ns();
        if (!execution_run(execution, &slice, &error))
            fail_msg("%s: %s", describe_call(made), error.message);
        best = fmin(best, thread_ns() - start);
    }
    if (best > limit)
        fail_msg("%s: item %" PRId64 " of phase %zu takes %.1f ms, but is estimated at %.3f ms",
                 describe_call(made), slice.first, slice.phase, best / 1e6,
                 execution->plan->phases[slice.phase].item_ns / 1e6);
}

/* A streamed phase can be entered only at the start of a span, so only its first item is run. */
static void expect_short_phases(const call *made, const struct execution *execution,
                                void *scratch) {
    const struct plan *plan = execution->plan;
    for (size_t phase = 0; phase < plan->phase_count; phase++) {
        int64_t count = execution_items(execution, phase), items[] = {0, count / 2, count - 1};
        bool is_streamed = plan->streamed && phase + 1 == plan->phase_count;
        for (int64_t i = 0; i < smaller(count, is_streamed ? 1 : 3); i++)
            expect_short_item(made, execution,
                              (execution_slice){phase, items[i], items[i] + 1, scratch,
                                                is_streamed ? execution->outputs[0] : NULL});
    }
}

/* How far any of the call's tensors reaches from its first element, either way. */
static size_t input_reach(const call *made) {
    size_t reach = 0;
    for (const argument *arg = made->args; arg < made->args + made->count; arg++) {
        if (arg->kind == GIVEN_TENSOR) {
            view given = view_row_major(&arg->tensor);
            for (int axis = 0; arg->strides && axis < arg->tensor.rank; axis++)
                given.strides[axis] = llabs(arg->strides[axis]);
            size_t bytes = (size_t)view_extent(&given).last * td_dtype_size(arg->tensor.dtype);
            reach = bytes > reach ? bytes : reach;
        }
        for (size_t i = 0; arg->kind == GIVEN_TENSORS && i < arg->count; i++)
            reach += td_tensor_bytes(&arg->tensors[i]);
    }
    return reach;
}

/* All inputs are the same zeros, and all packed weights share a buffer. */
static void run_some_items(const call *made, const struct plan *plan) {
    enum { INPUT, SCRATCH, ARENA, PACKED, OUTPUT, MAPPINGS = OUTPUT + MAX_RESULTS };
    assert_true(plan->input_count <= MAX_INPUTS && plan->packing_count <= MAX_INPUTS);
    size_t reach = input_reach(made);
    size_t sizes[MAPPINGS] = {2 * reach, PLAN_SCRATCH_BYTES, plan->arena_bytes};
    for (size_t i = 0; i < plan->packing_count; i++)
        sizes[PACKED] += plan->packings[i].bytes;
    for (size_t i = 0; i < plan->output_count; i++)
        sizes[OUTPUT + i] = td_tensor_bytes(&plan->outputs[i]);
    struct mapping memory[MAPPINGS];
    for (int i = 0; i < MAPPINGS; i++)
        memory[i] = map_lazily(sizes[i], i == INPUT ? PROT_READ : PROT_READ | PROT_WRITE);

    const void *inputs[MAX_INPUTS];
    packing_buffer packings[MAX_INPUTS];
    for (int i = 0; i < MAX_INPUTS; i++) {
        inputs[i] = memory[INPUT].data + reach;
        packings[i] = (packing_buffer){memory[PACKED].data, false};
    }
    void *outputs[MAX_RESULTS];
    for (int i = 0; i < MAX_RESULTS; i++)
        outputs[i] = memory[OUTPUT + i].data;
    expect_short_phases(made,
                        &(struct execution){plan, inputs, outputs, memory[ARENA].data, packings},
                        memory[SCRATCH].data);
    for (int i = 0; i < MAPPINGS; i++)
        munmap(memory[i].data, memory[i].bytes);
}

static void expect_bounded_plan(const call *made, bool streamed, size_t arena_bytes) {
    struct plan *plan = plan_calls(made, 1, (compile_options){streamed});
    if (plan->arena_bytes > arena_bytes)
        fail_msg("%s needs an arena of %zu bytes", describe_call(made), plan->arena_bytes);

    plan_phase_info phase = {0};
    for (size_t i = 0; i < plan->phase_count; i++) {
        phase = plan->phases[i];
        if (phase.items > 0 && phase.item_ns > MAX_ESTIMATE_NS)
            fail_msg("%s has an item of %.0f ns", describe_call(made), phase.item_ns);
    }
    for (int64_t first = 0, spans = 0; streamed && first < phase.items && spans < 100; spans++) {
        output_span span = plan_span(plan, first, 0);
        if (span.bytes > PLAN_SPAN_BYTES)
            fail_msg("%s has a span of %zu bytes", describe_call(made), span.bytes);
        first = span.last;
    }
    if (ITEM_SLOWDOWN > 0)
        run_some_items(made, plan);
    plan_destroy(plan);
}

void expect_bounded_work(call made, size_t arena_bytes) {
    expect_bounded_plan(&made, false, arena_bytes);
    expect_bounded_plan(&made, true, arena_bytes);
}
