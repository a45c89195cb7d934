#include "server/monitoring/metrics.h"

#include "server/base/units.h"
#include "server/requests/methods.h"

#include <inttypes.h>

static void write_heading(FILE *text, const char *name, const char *type, const char *help) {
    fprintf(text, "# HELP tensord_%s %s\n# TYPE tensord_%s %s\n", name, help, name, type);
}

static void write_figures(FILE *text, const struct service *service) {
    const struct counters *counters = &service->counters;
    const struct settings *settings = service->settings;
    const struct {
        const char *name, *type, *help;
        uint64_t number;
    } figures[] = {
        {"connections", "gauge", "Open connections.", counters->connections},
        {"connections_limit", "gauge", "The limit on connections.", settings->max_connections},
        {"connections_accepted_total", "counter", "Connections accepted.", counters->accepted},
        {"connections_stalled_total", "counter", "Connections closed for a stalled transfer.",
         counters->stalled},
        {"requests_in_flight", "gauge", "Requests that wait or run.", counters->in_flight},
        {"received_bytes_total", "counter", "Bytes read from clients.", counters->received_bytes},
        {"sent_bytes_total", "counter", "Bytes written to clients.", counters->sent_bytes},
        {"memory_used_bytes", "gauge", "Memory in use under the budget.", service->budget.used},
        {"memory_cached_bytes", "gauge", "Free buffers kept for reuse.", service->budget.cached},
        {"memory_limit_bytes", "gauge", "The memory budget.", settings->max_memory},
        {"stored_bytes", "gauge", "Elements of stored tensors.", service->store.stored_bytes},
        {"regions", "gauge", "Attached regions of shared memory.", service->regions.count},
        {"region_bytes", "gauge", "The size of those regions.", service->regions.bytes},
        {"threads", "gauge", "Threads that compute.", (uint64_t)settings->threads},
        {"draining", "gauge", "1 while the daemon shuts down.", service->draining},
    };
    for (size_t i = 0; i < LENGTH_OF(figures); i++) {
        write_heading(text, figures[i].name, figures[i].type, figures[i].help);
        fprintf(text, "tensord_%s %" PRIu64 "\n", figures[i].name, figures[i].number);
    }
}

/* A method's errors appear, as zeros, with its first request: a rate needs a sample to start
 * from. */
static void write_methods(FILE *text, const struct method_counters *methods) {
    write_heading(text, "requests_total", "counter", "Requests received.");
    for (method_id id = 0; id < method_count(); id++)
        fprintf(text, "tensord_requests_total{method=\"%s\"} %" PRIu64 "\n", method_name(id),
                methods[id].requests);
    write_heading(text, "errors_total", "counter", "Requests that ended in an error.");
    for (method_id id = 0; id < method_count(); id++) {
        for (td_code code = TD_OK + 1; methods[id].requests > 0 && code < TD_PROTOCOL; code++)
            fprintf(text, "tensord_errors_total{method=\"%s\",code=\"%s\"} %" PRIu64 "\n",
                    method_name(id), td_code_name(code), methods[id].errors[code]);
    }
}

static void write_fatal_counts(FILE *text, const struct counters *counters) {
    write_heading(text, "connections_failed_total", "counter", "Connections ended with fatal.");
    for (td_code code = TD_OK + 1; code <= TD_PROTOCOL; code++)
        fprintf(text, "tensord_connections_failed_total{code=\"%s\"} %" PRIu64 "\n",
                td_code_name(code), counters->fatal[code]);
}

static void write_histogram(FILE *text, const char *name, const char *help,
                            const struct histogram *times) {
    write_heading(text, name, "histogram", help);
    uint64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        count += times->counts[i];
        fprintf(text, "tensord_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
                (double)histogram_bounds_ns[i] / SECOND, count);
    }
    count += times->counts[HISTOGRAM_BOUNDS];
    fprintf(text, "tensord_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    fprintf(text, "tensord_%s_sum %.9f\n", name, times->sum_ns / SECOND);
    fprintf(text, "tensord_%s_count %" PRIu64 "\n", name, count);
}

void metrics_write(FILE *text, const struct service *service) {
    write_heading(text, "build_info", "gauge", "The version, and the instruction set in use.");
    fprintf(text, "tensord_build_info{version=\"%s\",isa=\"%s\"} 1\n", TENSORD_VERSION,
            isa_name(service->settings->instructions));
    write_figures(text, service);
    write_methods(text, service->counters.methods);
    write_fatal_counts(text, &service->counters);
    write_histogram(text, "queue_seconds", "From a computation's arrival to its start.",
                    &service->counters.queue);
    write_histogram(text, "compute_seconds", "From a computation's start to its last byte.",
                    &service->counters.compute);
}
