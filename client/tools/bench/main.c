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

typedef struct {
    settings chosen;
    mix calls;
    workload work;
    traffic sent;
    results all;
    output_file plot;
} session;

static tally *add_run(session *bench) {
    results *all = &bench->all;
    tally *run = tally_new(settings_level(&bench->chosen, all->run_count), bench->work.count);
    if (run)
        all->runs[all->run_count++] = run;
    return run;
}

/* Returns whether every request succeeded. */
static bool explain(const tally *run) {
    for (size_t i = 0; i < run->failure_kinds; i++)
        say("%" PRId64 " failed with %s: %s", run->failures[i].count, run->failures[i].kind,
            run->failures[i].first_message);
    if (run->warmup_errors > 0)
        say("%" PRId64 " of the failures came during the warm-up", run->warmup_errors);
    if (run->retries > 0)
        say("requests were sent again %" PRId64 " times", run->retries);
    if (run->unsent > requests_in(&run->all) / 100)
        say("the rate was not kept up: about %" PRId64 " requests were never sent", run->unsent);
    return run->failure_kinds == 0;
}

static int measure(session *bench) {
    const settings *chosen = &bench->chosen;
    td_error error = {TD_NO_MEMORY, "no memory for the results"};
    int status = EXIT_SUCCESS;
    load_catch_interrupts();
    if (!chosen->json)
        report_heading(&bench->all, stdout);
    for (size_t i = 0; i < settings_level_count(chosen) && !load_was_interrupted(); i++) {
        tally *run = add_run(bench);
        if (!run)
            return failure(&error);
        if (!load_run(&bench->sent, chosen->warmup, chosen->length, run, &error)) {
            free(bench->all.runs[--bench->all.run_count]);
            return failure(&error);
        }
        if (!chosen->json)
            report_run(&bench->all, run, stdout);
        if (!explain(run))
            status = EXIT_FAILURE;
    }
    if (!load_was_interrupted())
        return status;
    say("interrupted");
    return EXIT_FAILURE;
}

/* A call that fails when it is first tried ends the session, and is its one request. */
static int refuse(session *bench, size_t task_index, const td_error *error) {
    tally *run = add_run(bench);
    if (run)
        tally_failure(run, task_index, td_code_name(error->code), error->message);
    return failure(error);
}

static int prepare(session *bench, td_client *client) {
    td_error error;
    size_t failed;
    if (!workload_load(&bench->work, &error))
        return failure(&error);
    if (!workload_try(&bench->work, client, bench->sent.deadline, &failed, &error))
        return refuse(bench, failed, &error);
    /* The client must stay, for its reply to `ops`. Its idle connection would count against the
     * daemon's limit, and skew a balancer that goes by connections. */
    shutdown(td_watch_of(client).descriptor, SHUT_RDWR);
    return EXIT_SUCCESS;
}

static int run_against(session *bench, td_client *client) {
    td_error error;
    td_reply *ops = td_query(client, "ops", NULL, &error);
    if (!ops)
        return failure(&error);
    if (!workload_parse(&bench->work, &bench->calls, &ops->value, &error))
        return bench->calls.path ? failure(&error) : usage_failure(&error);
    int status = prepare(bench, client) ?: measure(bench);
    if (bench->all.run_count > 0 && bench->chosen.json)
        report_json(&bench->all, stdout);
    return status;
}

static bool open_session(session *bench, td_error *error) {
    settings *chosen = &bench->chosen;
    command_line *line = &chosen->line;
    bench->sent = (traffic){line, &bench->work, chosen->transport, command_line_deadline(line),
                            chosen->check_every};
    if (line->timeout_seconds == 0)
        line->timeout_seconds = PATIENCE_SECONDS;
    size_t levels = settings_level_count(chosen);
    bench->all = (results){&bench->calls, transport_names[chosen->transport], levels > 1,
                           calloc(levels, sizeof(tally *))};
    if (!bench->all.runs)
        return td_fail(error, TD_NO_MEMORY, "no memory for the results");
    return (chosen->mix_path ? mix_read(&bench->calls, chosen->mix_path, error)
                             : mix_of_words(&bench->calls, line->words, line->word_count, error)) &&
           (!chosen->plot_path || output_open(&bench->plot, chosen->plot_path, error));
}

static bool write_plot(session *bench, td_error *error) {
    bool drawn = bench->plot.stream && plot_results(&bench->all, bench->plot.stream);
    return !drawn || output_commit(&bench->plot, error);
}

static void close_session(session *bench) {
    for (size_t i = 0; i < bench->all.run_count; i++)
        free(bench->all.runs[i]);
    free(bench->all.runs);
    output_discard(&bench->plot);
    workload_free(&bench->work);
    mix_free(&bench->calls);
}

static void allow_many_connections(void) {
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
}

int main(int argc, char **argv) {
    session bench = {0};
    td_error error;
    if (!settings_parse(&bench.chosen, argc, argv, &error))
        return usage_failure(&error);
    if (bench.chosen.line.help || bench.chosen.line.version)
        return finish(EXIT_SUCCESS);

    allow_many_connections();
    td_client *client =
        open_session(&bench, &error) ? command_line_connect(&bench.chosen.line, &error) : NULL;
    int status = client ? run_against(&bench, client) : failure(&error);
    if (!write_plot(&bench, &error))
        status = failure(&error);
    close_session(&bench);
    td_close(client);
    return finish(status);
}
