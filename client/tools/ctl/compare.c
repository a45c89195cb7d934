#include "client/tools/ctl/compare.h"

#include "client/lib/clock.h"
#include "client/tools/call.h"
#include "client/tools/elements.h"
#include "client/tools/format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MIN_CALLS = 3, MAX_CALLS = 200, TIMING_NS = 500 * NS_PER_MS };

static const char help[] =
    "Usage: tensorctl compare model=FILE INPUT=TENSOR... [outputs=NAME,...]\n"
    "\n"
    "Runs a model at the precisions 32, 16 and 8. For each, it shows the median time,\n"
    "the memory, and every output's error as a share in the L2 norm.\n";

struct comparison {
    td_client *client;
    const struct command_line *line;
    const char *path, *name; /* the model's file, and what it is loaded as */
    char **words;            /* of its `infer` */
    struct rpc_call call;
    const td_reply *exact; /* at 32 bits */
    double exact_ms;
};

/* The L2 norm of the difference, as a share of the exact result's. */
static double relative_error(const td_tensor *got, const td_tensor *exact) {
    double difference = 0, size = 0;
    for (int64_t i = 0; i < td_tensor_count(exact); i++) {
        double a = element_value(got, i), b = element_value(exact, i);
        difference += a == b || (isnan(a) && isnan(b)) ? 0 : (a - b) * (a - b);
        size += isfinite(b) ? b * b : 0;
    }
    return difference == 0 ? 0 : sqrt(difference / size);
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Returns the last reply, and sets the median time. The first call plans, and does not count. */
static td_reply *time_calls(struct comparison *run, double *median_ms, td_error *error) {
    td_arg options[MAX_CALL_OPTIONS] = {command_line_deadline(run->line)};
    const td_arg *args = call_args(&run->call, options);
    td_reply *reply = td_query(run->client, run->call.method, args, error);
    double times[MAX_CALLS];
    size_t count = 0;
    for (int64_t end = now_ns() + TIMING_NS;
         reply && count < MAX_CALLS && (count < MIN_CALLS || now_ns() < end); count++) {
        td_release(run->client, reply);
        int64_t start = now_ns();
        reply = td_query(run->client, run->call.method, args, error);
        times[count] = (double)(now_ns() - start) / NS_PER_MS;
    }
    qsort(times, count, sizeof *times, by_size);
    *median_ms = count ? times[count / 2] : 0;
    return reply;
}

static void print_row(const struct comparison *run, int bits, double ms, double bytes,
                      const td_reply *reply) {
    if (reply == run->exact)
        printf("%9s %10s %9s %10s  %s\n", "precision", "ms", "speed-up", "MiB", "error");
    printf("%9d %10.3f %9.2f %10.2f", bits, ms, run->exact_ms / ms, bytes / (1 << 20));
    for (size_t i = 0; reply != run->exact && i < reply->result_count; i++) {
        const td_tensor *got = &reply->results[i].tensor, *exact = &run->exact->results[i].tensor;
        bool is_alike =
            i < run->exact->result_count && got->dtype == exact->dtype && td_same_shape(got, exact);
        printf("  %s %s",
               format_text(i < run->call.results.count ? run->call.results.items[i] : ""),
               is_alike ? arena_print("%.1e", relative_error(got, exact)) : "has another shape");
    }
    putchar('\n');
}

/* Reads the inputs, which needs the loaded model's description. */
static bool prepare_call(struct comparison *run, td_error *error) {
    struct catalog catalog = {run->client};
    return call_parse(&run->call, &catalog, run->words, run->line->word_count, error) &&
           call_load(&run->call, error) && call_share(&run->call, &run->call, run->client, error) &&
           (run->call.gives_elements ||
            td_fail(error, TD_INVALID_ARGUMENT, "store= leaves nothing to compare"));
}

/* The model is evictable, so that the daemon gets rid of it if this program is killed. */
static bool measure(struct comparison *run, int bits, td_error *error) {
    if (!td_load(run->client, run->name, run->path,
                 TD_ARGS(td_int_arg("precision", bits), td_bool_arg("evictable", true)), error) ||
        (!run->exact && !prepare_call(run, error)))
        return false;
    double ms;
    const td_reply *reply = time_calls(run, &ms, error);
    const td_reply *models = reply ? td_query(run->client, "models", NULL, error) : NULL;
    if (!models)
        return false;
    if (!run->exact) {
        run->exact = reply;
        run->exact_ms = ms;
    }
    print_row(run, bits, ms, td_member(td_member(&models->value, run->name), "bytes")->real, reply);
    return true;
}

int run_compare(td_client *client, const struct command_line *line) {
    if (line->help) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    struct comparison run = {client, line,
                             .name = arena_print("compare/%d/%lld", getpid(), (long long)now_ns()),
                             .words = arena_allocate(line->word_count, sizeof(char *))};
    run.words[0] = "infer";
    for (size_t i = 1; i < line->word_count; i++) {
        bool is_file = !run.path && strncmp(line->words[i], MODEL_KEY, strlen(MODEL_KEY)) == 0;
        run.path = is_file ? line->words[i] + strlen(MODEL_KEY) : run.path;
        run.words[i] = is_file ? arena_print(MODEL_KEY "%s", run.name) : line->words[i];
    }
    td_error error;
    if (!run.path) {
        td_error_set(&error, TD_INVALID_ARGUMENT, "expected compare model=FILE INPUT=TENSOR...");
        return report_usage_error(&error);
    }
    bool measured =
        measure(&run, 32, &error) && measure(&run, 16, &error) && measure(&run, 8, &error);
    td_query(client, "unload", TD_ARGS(td_text_arg("name", run.name)), &(td_error){0});
    return measured ? EXIT_SUCCESS : report_failure(&error);
}
