#include "client/tools/bench/tally.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

tally *tally_new(load_level level, size_t task_count) {
    tally *counts = calloc(1, sizeof *counts + task_count * sizeof *counts->tasks);
    if (counts) {
        counts->level = level;
        counts->task_count = task_count;
    }
    return counts;
}

void tally_success(tally *counts, size_t task, int64_t latency_ns, size_t bytes) {
    histogram_add(&counts->all.latencies, latency_ns);
    histogram_add(&counts->tasks[task].latencies, latency_ns);
    counts->bytes += (double)bytes;
}

void tally_failure(tally *counts, size_t task, const char *kind, const char *message) {
    failure_count *failure = counts->failures;
    while (failure->kind && strcmp(failure->kind, kind) != 0)
        failure++;
    if (!failure->kind) {
        assert(counts->failure_kinds + 1 < MAX_FAILURE_KINDS);
        counts->failure_kinds++;
        failure->kind = kind;
        td_escape(td_text_of(message), failure->first_message, sizeof failure->first_message);
    }
    failure->count++;
    counts->all.errors++;
    counts->tasks[task].errors++;
}

void tally_end_warmup(tally *counts) {
    counts->warmup_errors = counts->all.errors;
    counts->bytes = 0;
    counts->retries = counts->unsent = 0;
    memset(&counts->all, 0, sizeof counts->all);
    memset(counts->tasks, 0, counts->task_count * sizeof *counts->tasks);
}
