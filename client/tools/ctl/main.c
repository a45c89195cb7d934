/* tensorctl: one request to the daemon, from files to a file. */
#include "client/tools/call.h"
#include "client/tools/clock.h"
#include "client/tools/ctl/destination.h"
#include "client/tools/ctl/print.h"
#include "client/tools/program.h"

#include <stdlib.h>
#include <string.h>

static const char introduction[] =
    "Usage: tensorctl [FLAG...] OP KEY=VALUE... [then OP KEY=VALUE...]... [-o FILE]\n"
    "       tensorctl OP --help\n"
    "       tensorctl put name=NAME tensor=FILE | get name=NAME | drop name=NAME\n"
    "       tensorctl ops | list | info | stats | ping\n"
    "\n"
    "Has the tensord daemon compute an operator. A tensor is a .npy file, a PNG or\n"
    "JPEG picture, @NAME for a stored one, or a shape such as 8x64 for a random one.\n"
    "A list has commas. After `then`, the previous result is the first tensor\n"
    "argument. as=NAME names a result for later steps, and store=NAME stores it.\n"
    "\n"
    "  tensorctl pad x=batch.npy pads=2,2 mode=replicate -o padded.npy\n"
    "  tensorctl upsample_nearest x=photo.png scale=3 then max_pool kernel=2 -o o.png\n"
    "  tensorctl put name=public/w tensor=w.npy\n"
    "  tensorctl conv x=batch.npy weight=@public/w pads=1\n";

/* Below this, setting up shared memory costs more than the copy that it saves. */
enum { SHARING_BYTES = 1 << 20 };

struct command {
    struct command_line line;
    const char *output;
    bool time, dry_run;
};

/* Sends the call, with an option for where its result goes, if any. */
static td_reply *ask(const struct command *given, td_client *client, struct call *request,
                     td_arg destination, int64_t *elapsed_ns, td_error *error) {
    td_arg options[MAX_CALL_OPTIONS] = {destination, command_line_deadline(&given->line)};
    int64_t start_ns = now_ns();
    td_reply *reply = td_query(client, request->method, call_args(request, options), error);
    *elapsed_ns = now_ns() - start_ns;
    return reply;
}

static td_reply *ask_for_elements(const struct command *given, td_client *client,
                                  struct call *request, int64_t *elapsed_ns, td_error *error) {
    struct destination to;
    td_reply *reply = NULL;
    if (destination_open(&to, given->output, error))
        reply = ask(given, client, request, td_on_chunk(destination_take, &to), elapsed_ns, error);
    if (to.error.code != TD_OK)
        *error = to.error;
    if (reply && (to.error.code != TD_OK || !destination_finish(&to, &reply->tensor, error))) {
        td_release(client, reply);
        reply = NULL;
    }
    destination_close(&to);
    return reply;
}

static void report_time(const td_tensor *result, int64_t elapsed_ns) {
    fflush(stdout);
    if (result->dtype)
        fprintf(stderr, "%s %s in ", td_dtype_name(result->dtype), td_shape_phrase(result).string);
    fprintf(stderr, "%.3f ms\n", (double)elapsed_ns / NS_PER_MS);
}

static bool perform(const struct command *given, td_client *client, struct call *request,
                    td_error *error) {
    if (!call_load(request, error))
        return false;
    /* A request that uses shared memory cannot be sent again. */
    if (call_input_bytes(request) >= SHARING_BYTES && given->line.retries == 0 &&
        !call_share(request, request, client, error))
        return false;

    int64_t elapsed_ns = 0;
    bool elements = request->gives_elements && !given->dry_run;
    td_reply *reply = elements
                          ? ask_for_elements(given, client, request, &elapsed_ns, error)
                          : ask(given, client, request, given->dry_run ? td_dry_run() : (td_arg){0},
                                &elapsed_ns, error);
    if (!reply)
        return false;
    if (!elements)
        print_reply(request->method, reply);
    if (given->time)
        report_time(&reply->tensor, elapsed_ns);
    td_release(client, reply);
    return true;
}

static bool check_flags(const struct command *given, const struct call *request, td_error *error) {
    if (given->output && !request->gives_elements)
        return td_fail(error, TD_INVALID_ARGUMENT, "-o has nothing to write: %s",
                       request->takes_options ? "store= leaves the result in the daemon"
                                              : "this method gives no tensor");
    return !given->dry_run || request->takes_options ||
           td_fail(error, TD_INVALID_ARGUMENT, "%s has no --dry-run", request->method);
}

static void warn_of_private_names(const struct command_line *line) {
    const char *key = strcmp(line->words[0], "put") == 0 ? "name=" : "store=";
    for (size_t i = 1; i < line->word_count; i++) {
        if (strncmp(line->words[i], key, strlen(key)) != 0)
            continue;
        const char *name = line->words[i] + strlen(key);
        if (!td_name_is_public(td_text_of(name)))
            print_message("%s ends with this command's connection; public/%s would stay", name,
                          name);
    }
}

static int run_call(const struct command *given, td_client *client, const td_value *ops) {
    td_error error;
    struct call request;
    int status = EXIT_SUCCESS;
    if (!call_parse(&request, ops, given->line.words, given->line.word_count, &error) ||
        !check_flags(given, &request, &error))
        status = report_usage_error(&error);
    else if (!perform(given, client, &request, &error))
        status = report_failure(&error);
    else
        warn_of_private_names(&given->line);
    call_free(&request);
    return status;
}

/* Help is for the step that the user was writing: the last. */
static int run_help(const struct command_line *line, const td_value *ops) {
    const char *name = line->words[0];
    for (size_t i = 1; i < line->word_count; i++) {
        if (strcmp(line->words[i - 1], "then") == 0)
            name = line->words[i];
    }
    td_error error;
    struct signature method;
    if (!signature_find(ops, name, &method, &error))
        return report_usage_error(&error);
    print_signature(&method);
    return EXIT_SUCCESS;
}

static int run(const struct command *given) {
    td_error error;
    td_client *client = command_line_connect(&given->line, &error);
    td_reply *ops = client ? td_query(client, "ops", NULL, &error) : NULL;
    int status = !ops               ? report_failure(&error)
                 : given->line.help ? run_help(&given->line, &ops->value)
                                    : run_call(given, client, &ops->value);
    td_close(client);
    return status;
}

static bool read_output(const char *text, void *target, td_error *error) {
    output_format kind;
    return read_text(text, target, error) && output_format_of(text, &kind, error);
}

int main(int argc, char **argv) {
    struct command given = {0};
    const struct flag flags[] = {
        {"output", "FILE", read_output, &given.output,
         "write a .npy, .png or .jpg file; - is .npy on stdout", 'o'},
        {"time", NULL, read_switch, &given.time, "report the shape and the round trip's time", 0},
        {"dry-run", NULL, read_switch, &given.dry_run, "only check the call and show the shape", 0},
        {0},
    };
    td_error error;
    if (!command_line_parse(&given.line, flags, argc, argv, &error))
        return report_usage_error(&error);
    if (given.line.version) {
        puts("tensorctl " TENSORD_VERSION);
    } else if (given.line.word_count > 0) {
        return finish(run(&given));
    } else if (given.line.help) {
        print_help(introduction, flags);
    } else {
        td_error_set(&error, TD_INVALID_ARGUMENT, "expected an operator");
        return report_usage_error(&error);
    }
    return finish(EXIT_SUCCESS);
}
