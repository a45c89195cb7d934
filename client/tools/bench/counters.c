#include "client/tools/bench/counters.h"

#include "client/tools/format.h"

#include <assert.h>
#include <string.h>

struct counters *counters_new(load_level level, size_t call_count) {
    struct counters *counters =
        arena_allocate(1, sizeof *counters + call_count * sizeof *counters->calls);
    counters->level = level;
    counters->call_count = call_count;
    return counters;
}

void count_success(struct counters *counters, size_t call_index, int64_t latency_ns, size_t bytes) {
    histogram_add(&counters->all.latencies, latency_ns);
    histogram_add(&counters->calls[call_index].latencies, latency_ns);
    counters->bytes += (double)bytes;
}

void count_failure(struct counters *counters, size_t call_index, const char *kind,
                   const char *message) {
    struct failure *failure = counters->failures;
    while (failure->kind && strcmp(failure->kind, kind) != 0)
        failure++;
    if (!failure->kind) {
        assert(counters->failure_kinds + 1 < MAX_FAILURE_KINDS);
        counters->failure_kinds++;
        failure->kind = kind;
        failure->first_message = format_text(message);
    }
    failure->count++;
    counters->all.errors++;
    counters->calls[call_index].errors++;
}

void counters_end_warmup(struct counters *counters) {
    counters->warmup_errors = counters->all.errors;
    counters->bytes = 0;
    counters->retries = counters->unsent = 0;
    memset(&counters->all, 0, sizeof counters->all);
    memset(counters->calls, 0, counters->call_count * sizeof *counters->calls);
}
