/* tensord-bench: puts load on the daemon, and reports throughput and latency. */
#include "client/tools/bench/plot.h"
#include "client/tools/bench/settings.h"
#include "client/tools/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

/* Even without --timeout, a daemon that hangs must not hang the run. */
enum { PATIENCE_SECONDS = 60 };

struct bench {
    struct settings settings;
    struct mix mix;
    struct catalog catalog;
    struct workload workload;
    struct http_target http;
    struct traffic traffic;
    struct report report;
    struct output plot;
};

static struct counters *next_run(const struct bench *bench) {
    return counters_new(settings_level(&bench->settings, bench->report.run_count),
                        bench->workload.count);
}

/* Returns whether every request succeeded. */
static bool explain(const struct counters *run) {
    for (size_t i = 0; i < run->failure_kinds; i++)
        print_message("%" PRId64 " failed with %s: %s", run->failures[i].count,
                      run->failures[i].kind, run->failures[i].first_message);
    if (run->warmup_errors > 0)
        print_message("%" PRId64 " of the failures came during the warm-up", run->warmup_errors);
    if (run->retries > 0)
        print_message("requests were sent again %" PRId64 " times", run->retries);
    if (counters_fell_behind(run))
        print_message("the rate was not kept up: about %" PRId64 " requests were never sent",
                      run->unsent);
    return run->failure_kinds == 0;
}

static int measure(struct bench *bench) {
    const struct settings *settings = &bench->settings;
    td_error error;
    int status = EXIT_SUCCESS;
    load_catch_interrupts();
    if (!settings->json)
        report_heading(&bench->report, stdout);
    for (size_t i = 0; i < settings_level_count(settings) && !load_was_interrupted(); i++) {
        struct counters *run = next_run(bench);
        if (!load_run(&bench->traffic, settings->warmup, settings->length, run, &error))
            return report_failure(&error);
        bench->report.runs[bench->report.run_count++] = run;
        if (!settings->json)
            report_run(&bench->report, run, stdout);
        if (!explain(run))
            status = EXIT_FAILURE;
    }
    if (!load_was_interrupted())
        return status;
    print_message("interrupted");
    return EXIT_FAILURE;
}

/* A call that fails when it is first tried ends the program, and is its one request. */
static int refuse(struct bench *bench, size_t call_index, const td_error *error) {
    struct counters *run = next_run(bench);
    bench->report.runs[bench->report.run_count++] = run;
    count_failure(run, call_index, td_code_name(error->code), error->message);
    return report_failure(error);
}

static int prepare(struct bench *bench, td_client *client) {
    td_error error;
    size_t failed;
    if (!workload_load(&bench->workload, &error))
        return report_failure(&error);
    if (!workload_try(&bench->workload, bench->traffic.deadline, &failed, &error))
        return refuse(bench, failed, &error);
    /* The client must stay, for the catalog and the first replies. Its idle connection would count
     * against the daemon's limit, and skew a balancer that goes by connections. */
    shutdown(td_watch_of(client).descriptor, SHUT_RDWR);
    return EXIT_SUCCESS;
}

static int run_against(struct bench *bench, td_client *client) {
    td_error error;
    bench->catalog.client = client;
    if (!workload_parse(&bench->workload, &bench->mix, &bench->catalog, &error))
        return bench->mix.path ? report_failure(&error) : report_call_error(&error);
    for (size_t i = 0; i < bench->workload.count; i++) {
        if (bench->workload.calls[i].call.gives_map &&
            bench->settings.transport == TRANSPORT_STREAM)
            return report_usage_error(
                &(td_error){TD_INVALID_ARGUMENT,
                            "named results cannot be streamed; use --transport inline or shared"});
    }
    return prepare(bench, client) ?: measure(bench);
}

static int run_over_http(struct bench *bench) {
    td_error error;
    bench->traffic.http = &bench->http;
    if (!http_target_init(&bench->http, &bench->settings.line, &error))
        return report_usage_error(&error);
    if (!workload_make_http(&bench->workload, &bench->mix, &bench->http,
                            bench->settings.transport == TRANSPORT_JSON, &error))
        return report_failure(&error);
    size_t failed;
    if (!workload_try_http(&bench->workload, &bench->http, &failed, &error))
        return refuse(bench, failed, &error);
    return measure(bench);
}

static bool open_bench(struct bench *bench, td_error *error) {
    struct settings *settings = &bench->settings;
    struct command_line *line = &settings->line;
    bench->traffic = (struct traffic){line, &bench->workload, settings->transport,
                                      command_line_deadline(line), settings->check_every};
    if (line->timeout_seconds == 0)
        line->timeout_seconds = PATIENCE_SECONDS;
    size_t levels = settings_level_count(settings);
    bench->report = (struct report){&bench->mix, transport_names[settings->transport], levels > 1,
                                    arena_allocate(levels, sizeof(struct counters *))};
    bench->mix = mix_of_words(line->words, line->word_count);
    return (!settings->mix_path || mix_read(&bench->mix, settings->mix_path, error)) &&
           (!settings->plot_path || output_open(&bench->plot, settings->plot_path, error));
}

static bool write_plot(struct bench *bench, td_error *error) {
    bool drawn = bench->plot.stream && plot_report(&bench->report, bench->plot.stream);
    return !drawn || output_commit(&bench->plot, error);
}

static void allow_many_connections(void) {
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
}

int main(int argc, char **argv) {
    struct bench bench = {0};
    td_error error;
    if (!settings_parse(&bench.settings, argc, argv, &error))
        return report_usage_error(&error);
    if (bench.settings.line.help || bench.settings.line.version)
        return finish(EXIT_SUCCESS);

    allow_many_connections();
    td_client *client = NULL;
    bool is_open =
        open_bench(&bench, &error) &&
        (bench.settings.is_http || (client = command_line_connect(&bench.settings.line, &error)));
    int status = !is_open ? report_failure(&error)
                 : client ? run_against(&bench, client)
                          : run_over_http(&bench);
    if (bench.report.run_count > 0 && bench.settings.json)
        report_json(&bench.report, stdout);
    if (!write_plot(&bench, &error))
        status = report_failure(&error);
    output_discard(&bench.plot);
    td_close(client);
    return finish(status);
}
