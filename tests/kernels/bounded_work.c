#include "graph/execution.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/runner.h"

enum { LONGEST_ITEM_NS = 3000000 };

static void expect_bounded_plan(const call *made, bool streamed, size_t arena_bytes) {
    struct plan *plan = plan_calls(made, 1, (compile_options){streamed});
    if (plan->arena_bytes > arena_bytes)
        fail_msg("%s needs an arena of %zu bytes", describe_call(made), plan->arena_bytes);

    plan_phase_info phase = {0};
    for (size_t i = 0; i < plan->phase_count; i++) {
        phase = plan->phases[i];
        if (phase.items > 0 && phase.item_ns > LONGEST_ITEM_NS)
            fail_msg("%s has an item of %.0f ns", describe_call(made), phase.item_ns);
    }
    for (int64_t first = 0, spans = 0; streamed && first < phase.items && spans < 100; spans++) {
        output_span span = plan_span(plan, first, 0);
        if (span.bytes > PLAN_SPAN_BYTES)
            fail_msg("%s has a span of %zu bytes", describe_call(made), span.bytes);
        first = span.last;
    }
    plan_destroy(plan);
}

void expect_bounded_work(call made, size_t arena_bytes) {
    expect_bounded_plan(&made, false, arena_bytes);
    expect_bounded_plan(&made, true, arena_bytes);
}
