#include "server/monitoring/metrics.h"

#include "server/base/units.h"
#include "server/wire/methods.h"

#include <inttypes.h>
#include <string.h>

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
        {"memory_used_bytes", "gauge", "Memory in use under the budget.",
         budget_used(&service->budget)},
        {"memory_cached_bytes", "gauge", "Free buffers kept for reuse.", service->budget.cached},
        {"memory_limit_bytes", "gauge", "The memory budget.", settings->max_memory},
        {"stored_bytes", "gauge", "Elements of stored tensors.", service->store.stored_bytes},
        {"regions", "gauge", "Attached regions of shared memory.", service->regions.count},
        {"region_bytes", "gauge", "The size of those regions.", service->regions.bytes},
        {"models", "gauge", "Loaded models.", service->registry.names.count},
        {"model_files_failing", "gauge", "Files of --models that failed in the last reading.",
         service->registry.failed_files},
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
    for (method_id id = 0; id < method_count(); id++) {
        if (method_is_public(id))
            fprintf(text, "tensord_requests_total{method=\"%s\"} %" PRIu64 "\n", method_name(id),
                    methods[id].requests);
    }
    write_heading(text, "errors_total", "counter", "Requests that ended in an error.");
    for (method_id id = 0; id < method_count(); id++) {
        for (td_code code = TD_OK; methods[id].requests > 0 && (int)code < TD_CODE_END; code++) {
            if (td_code_is_sent(code) && code != TD_PROTOCOL)
                fprintf(text, "tensord_errors_total{method=\"%s\",code=\"%s\"} %" PRIu64 "\n",
                        method_name(id), td_code_name(code), methods[id].errors[code]);
        }
    }
}

static void write_fatal_counts(FILE *text, const struct counters *counters) {
    write_heading(text, "connections_failed_total", "counter", "Connections ended with fatal.");
    for (td_code code = TD_OK + 1; code <= TD_PROTOCOL; code++)
        fprintf(text, "tensord_connections_failed_total{code=\"%s\"} %" PRIu64 "\n",
                td_code_name(code), counters->fatal[code]);
}

/* What a histogram's samples are of. */
typedef struct {
    const char *name, *help;
    const uint64_t *bounds;
    double unit;
} histogram_metric;

/* `label` is one, such as model="x", or empty. */
static void write_histogram(FILE *text, const histogram_metric *metric, const char *label,
                            const struct histogram *histogram) {
    const char *comma = *label ? "," : "", *open = *label ? "{" : "", *close = *label ? "}" : "";
    uint64_t count = 0;
    for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        char bound[32] = "+Inf";
        if (i < HISTOGRAM_BOUNDS)
            snprintf(bound, sizeof bound, "%g", (double)metric->bounds[i] / metric->unit);
        count += histogram->counts[i];
        fprintf(text, "tensord_%s_bucket{%s%sle=\"%s\"} %" PRIu64 "\n", metric->name, label, comma,
                bound, count);
    }
    fprintf(text, "tensord_%s_sum%s%s%s %.9f\n", metric->name, open, label, close,
            histogram->sum / metric->unit);
    fprintf(text, "tensord_%s_count%s%s%s %" PRIu64 "\n", metric->name, open, label, close, count);
}

static void write_times(FILE *text, const char *name, const char *help,
                        const struct histogram *times) {
    write_heading(text, name, "histogram", help);
    write_histogram(text, &(histogram_metric){name, help, time_bounds_ns, SECOND}, "", times);
}

typedef struct {
    char string[sizeof "model=\"\"" + 2 * (size_t)MAX_NAME_BYTES];
} model_label;

/* These three are all that the text format escapes. */
static model_label label_of(const struct model_counters *counters) {
    model_label label = {"model=\""};
    char *end = strchr(label.string, '\0');
    for (const char *next = counters->name; *next; next++) {
        if (strchr("\\\"\n", *next))
            *end++ = '\\';
        *end++ = (char)(*next == '\n' ? 'n' : *next);
    }
    *end = '"';
    return label;
}

/* One field of each model's counters: a histogram if the metric has bounds, or else a count. */
static void write_model_metric(FILE *text, const struct registry *registry,
                               const histogram_metric *metric, size_t offset) {
    write_heading(text, metric->name, metric->bounds ? "histogram" : "counter", metric->help);
    LIST_EACH (link, &registry->counters) {
        const struct model_counters *counters = CONTAINER_OF(link, struct model_counters, link);
        const void *field = (const char *)counters + offset;
        if (metric->bounds)
            write_histogram(text, metric, label_of(counters).string, field);
        else
            fprintf(text, "tensord_%s{%s} %" PRIu64 "\n", metric->name, label_of(counters).string,
                    *(const uint64_t *)field);
    }
}

static void write_models(FILE *text, const struct registry *registry) {
    static const struct {
        histogram_metric metric;
        size_t offset;
    } rows[] = {
        {{"model_requests_total", "Requests for a model."},
         offsetof(struct model_counters, requests)},
        {{"model_errors_total", "Those that ended in an error."},
         offsetof(struct model_counters, errors)},
        {{"model_batch_size", "Samples in an execution.", size_bounds, 1},
         offsetof(struct model_counters, batch_sizes)},
        {{"model_queue_seconds", "From an inference's arrival to its start.", time_bounds_ns,
          SECOND},
         offsetof(struct model_counters, timings.queue)},
        {{"model_compute_seconds", "From an inference's start to its end.", time_bounds_ns, SECOND},
         offsetof(struct model_counters, timings.compute)},
    };
    for (size_t i = 0; i < LENGTH_OF(rows); i++)
        write_model_metric(text, registry, &rows[i].metric, rows[i].offset);
}

void metrics_write(FILE *text, const struct service *service) {
    write_heading(text, "build_info", "gauge", "The version, and the instruction set in use.");
    fprintf(text, "tensord_build_info{version=\"%s\",isa=\"%s\"} 1\n", TENSORD_VERSION,
            isa_name(service->settings->instructions));
    write_figures(text, service);
    write_methods(text, service->counters.methods);
    write_fatal_counts(text, &service->counters);
    write_times(text, "queue_seconds", "From a computation's arrival to its start.",
                &service->counters.timings.queue);
    write_times(text, "compute_seconds", "From a computation's start to its last byte.",
                &service->counters.timings.compute);
    write_models(text, &service->registry);
}
