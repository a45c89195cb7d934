#include "client/tools/bench/report.h"

#include "client/tools/format.h"

#include <inttypes.h>

enum { PERCENTILE_COUNT = 5 };

static const struct percentile {
    const char *key, *label;
    double fraction;
} percentiles[PERCENTILE_COUNT] = {
    {"p50", "p50", 0.5},      {"p90", "p90", 0.9}, {"p99", "p99", 0.99},
    {"p999", "p99.9", 0.999}, {"max", "max", 1},
};

static double latency_us(const struct call_counters *counted, const struct percentile *which) {
    return (double)histogram_quantile(&counted->latencies, which->fraction) / 1e3;
}

void report_heading(const struct report *report, FILE *stream) {
    const struct mix *mix = report->mix;
    for (size_t i = 0; i < mix->count; i++) {
        if (mix->count > 1)
            fprintf(stream, "call %zu, weight %g: ", i + 1, mix->entries[i].weight);
        fprintf(stream, "%s\n", mix->entries[i].label);
    }
    fprintf(stream, "%s transport; latencies in microseconds\n\n", report->transport);
    fprintf(stream, "%5s %5s %7s %9s %6s %10s %6s", "conns", "depth", "rate", "requests", "errors",
            "requests/s", "GB/s");
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        fprintf(stream, " %8s", percentiles[i].label);
    fputc('\n', stream);
}

static void print_outcomes(const struct counters *run, const struct call_counters *counted,
                           FILE *stream) {
    fprintf(stream, " %9" PRId64 " %6" PRId64 " %10.1f", requests_in(counted), counted->errors,
            counters_rate(run, (double)counted->latencies.count));
    if (counted == &run->all)
        fprintf(stream, " %6.2f", counters_rate(run, run->bytes) / 1e9);
    else
        fprintf(stream, " %6s", "");
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        fprintf(stream, " %8.1f", latency_us(counted, &percentiles[i]));
    fputc('\n', stream);
}

void report_run(const struct report *report, const struct counters *run, FILE *stream) {
    fprintf(stream, "%5d %5d ", run->level.connections, run->level.depth);
    if (run->level.rate > 0)
        fprintf(stream, "%7.7g", run->level.rate);
    else
        fprintf(stream, "%7s", "closed");
    print_outcomes(run, &run->all, stream);
    for (size_t i = 0; report->mix->count > 1 && i < run->call_count; i++) {
        fprintf(stream, "%15s %3zu", "call", i + 1);
        print_outcomes(run, &run->calls[i], stream);
    }
    fflush(stream);
}

static void print_json_outcomes(const struct counters *run, const struct call_counters *counted,
                                FILE *stream) {
    const struct histogram *latencies = &counted->latencies;
    fprintf(stream,
            "\"requests\": %" PRId64 ", \"errors\": %" PRId64
            ", \"throughput\": %.9g, \"latency_us\": {",
            requests_in(counted), counted->errors, counters_rate(run, (double)latencies->count));
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        fprintf(stream, "\"%s\": %.3f, ", percentiles[i].key, latency_us(counted, &percentiles[i]));
    fprintf(stream, "\"mean\": %.3f}", latencies->sum_ns / 1e3 / (double)(latencies->count ?: 1));
}

static void print_json_run(const struct report *report, const struct counters *run, FILE *stream) {
    fputc('{', stream);
    print_json_outcomes(run, &run->all, stream);
    fprintf(stream,
            ", \"seconds\": %.9g, \"gb_per_second\": %.6g, \"connections\": %d, \"depth\": %d"
            ", \"rate\": %.9g, \"transport\": \"%s\", \"retries\": %" PRId64
            ", \"unsent\": %" PRId64 ", \"warmup_errors\": %" PRId64 ", \"failures\": {",
            run->seconds, counters_rate(run, run->bytes) / 1e9, run->level.connections,
            run->level.depth, run->level.rate, report->transport, run->retries, run->unsent,
            run->warmup_errors);
    for (size_t i = 0; i < run->failure_kinds; i++) {
        const struct failure *failure = &run->failures[i];
        fprintf(stream, "%s\"%s\": {\"count\": %" PRId64 ", \"message\": %s}", i ? ", " : "",
                failure->kind, failure->count, format_json(failure->first_message));
    }
    fputs("}, \"calls\": [", stream);
    for (size_t i = 0; i < run->call_count; i++) {
        fprintf(stream, "%s{\"call\": %s, \"weight\": %.9g, ", i ? ", " : "",
                format_json(report->mix->entries[i].label), report->mix->entries[i].weight);
        print_json_outcomes(run, &run->calls[i], stream);
        fputc('}', stream);
    }
    fputs("]}", stream);
}

static void print_json_sweep(const struct report *report, FILE *stream) {
    int64_t requests = 0, errors = 0;
    double seconds = 0;
    fputs("{\"runs\": [", stream);
    for (size_t i = 0; i < report->run_count; i++) {
        const struct counters *run = report->runs[i];
        fputs(i ? ", " : "", stream);
        print_json_run(report, run, stream);
        requests += requests_in(&run->all);
        errors += run->all.errors;
        seconds += run->seconds;
    }
    fprintf(stream, "], \"requests\": %" PRId64 ", \"errors\": %" PRId64 ", \"seconds\": %.9g}",
            requests, errors, seconds);
}

void report_json(const struct report *report, FILE *stream) {
    if (report->is_sweep)
        print_json_sweep(report, stream);
    else
        print_json_run(report, report->runs[0], stream);
    fputc('\n', stream);
}
