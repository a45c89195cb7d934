/* tensorctl: one request to the daemon, from files to a file. */
#include "client/lib/clock.h"
#include "client/tools/call.h"
#include "client/tools/ctl/compare.h"
#include "client/tools/ctl/destination.h"
#include "client/tools/ctl/print.h"
#include "client/tools/ctl/profile.h"
#include "client/tools/program.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

static const char introduction[] =
    "Usage: tensorctl [FLAG...] OP KEY=VALUE... [then OP KEY=VALUE...]... [-o FILE]\n"
    "       tensorctl OP --help\n"
    "       tensorctl load name=NAME model=FILE | unload name=NAME | models\n"
    "       tensorctl infer model=NAME INPUT=TENSOR... [outputs=NAME,...]\n"
    "       tensorctl compare model=FILE INPUT=TENSOR...\n"
    "       tensorctl put name=NAME tensor=FILE | get name=NAME | drop name=NAME\n"
    "       tensorctl ops | list | info | stats | ping | stop\n"
    "\n"
    "Has the tensord daemon run a model or compute an operator. A tensor is a .npy or\n"
    ".npz file, a PNG or JPEG picture, - for standard input, @NAME for a stored one,\n"
    "or a shape such as 8x64 for a random one. A list has commas. After `then`, the\n"
    "previous result is the first tensor argument; `infer` is a step like any other.\n"
    "as=NAME names a result for later steps, and store=NAME stores it.\n"
    "\n"
    "  tensorctl load name=resnet model=resnet50.onnx\n"
    "  tensorctl infer model=resnet pixels=x.npy then topk k=5 -o top.npz\n"
    "  tensorctl pad x=batch.npy pads=2,2 mode=replicate -o padded.npy\n"
    "  tensorctl upsample_nearest x=photo.png scale=3 then max_pool kernel=2 -o o.png\n";

/* Below this, setting up shared memory costs more than the copy that it saves. */
enum { SHARING_BYTES = 1 << 20 };

struct command {
    struct command_line line;
    output_target target;
    const char *trace_path;
    bool time, dry_run, profile;

    td_client *client;
    struct rpc_call call;
    struct destination destination;
    struct output trace;
};

static td_reply *send_call(struct command *command, td_error *error) {
    struct rpc_call *call = &command->call;
    td_arg options[MAX_CALL_OPTIONS] = {command_line_deadline(&command->line)};
    if (command->dry_run)
        options[1] = td_dry_run();
    else if (call->gives_map)
        options[1] = td_stream(false);
    else if (call->gives_elements)
        options[1] = destination_option(&command->destination);
    if (command->profile || command->trace_path)
        options[2] = td_profile();
    const td_arg *args = call_args(call, options);
    td_reply *reply =
        call->kind == METHOD_LOAD
            ? td_load(command->client, call->model_name, call->model_path, args, error)
            : td_query(command->client, call->method, args, error);
    if (command->destination.error.code == TD_OK)
        return reply;
    *error = command->destination.error;
    return NULL;
}

/* A pipeline's results come back under the steps' private names, so they get the call's instead. */
static bool deliver_results(struct command *command, const td_reply *reply, td_error *error) {
    const struct rpc_call *call = &command->call;
    size_t count = reply->result_count;
    if (call->gives_elements && count != (call->results.count ?: 1))
        return td_fail(error, TD_PROTOCOL, "the daemon sent an unexpected number of results, %zu",
                       count);
    td_result *results = arena_allocate(count, sizeof *results);
    for (size_t i = 0; i < count; i++)
        results[i] = (td_result){i < call->results.count ? call->results.items[i] : "",
                                 reply->results[i].tensor};
    if (call->gives_elements && !command->dry_run)
        return destination_finish(&command->destination, results, count, error);
    for (size_t i = 0; i < count; i++)
        print_shape(&results[i]);
    return true;
}

static bool report_timing(struct command *command, const td_reply *reply, int64_t elapsed_ns,
                          td_error *error) {
    const td_tensor *result = &reply->tensor;
    fflush(stdout);
    if (command->profile)
        profile_print_table(&reply->profile, stderr);
    if (command->time && result->dtype)
        fprintf(stderr, "%s %s in ", td_dtype_name(result->dtype), td_shape_phrase(result).string);
    if (command->time)
        fprintf(stderr, "%.3f ms\n", (double)elapsed_ns / NS_PER_MS);
    if (!command->trace_path)
        return true;
    if (!output_open(&command->trace, command->trace_path, error))
        return false;
    profile_print_trace(&reply->profile, command->trace.stream);
    return output_commit(&command->trace, error);
}

/* A bare number looks like a value, so the user is told when it was taken for a shape. */
static void warn_of_random_vectors(const struct rpc_call *call) {
    for (const struct call_input *entry = call->inputs; entry; entry = entry->next) {
        const struct input *input = &entry->input;
        if (input_is_random(input->source) && !strpbrk(input->source, "x:"))
            print_message("%s=%s: made up a random vector of that length", input->name,
                          input->source);
    }
}

/* The daemon hangs up once it has drained. */
static bool await_drain(const struct command *command, td_error *error) {
    struct pollfd connection = {td_watch_of(command->client).descriptor, POLLIN, 0};
    return connection.fd < 0 ||
           poll(&connection, 1, command_line_timeout_ms(&command->line) ?: -1) != 0 ||
           td_fail(error, TD_TIMED_OUT, "the daemon is still finishing its requests");
}

static bool perform(struct command *command, td_error *error) {
    struct rpc_call *call = &command->call;
    if (!call_load(call, error) ||
        (call_input_bytes(call) >= SHARING_BYTES &&
         !call_share(call, call, command->client, error)) ||
        !destination_open(&command->destination,
                          command->dry_run ? (output_target){0} : command->target, error))
        return false;
    warn_of_random_vectors(call);
    int64_t start_ns = now_ns();
    const td_reply *reply = send_call(command, error);
    int64_t elapsed_ns = now_ns() - start_ns;
    if (!reply || !deliver_results(command, reply, error) ||
        (strcmp(call->method, "stop") == 0 && !await_drain(command, error)))
        return false;
    if (call->kind == METHOD_LOAD)
        print_model(call->model_name, &reply->value);
    else
        print_reply(call->method, &reply->value);
    return report_timing(command, reply, elapsed_ns, error);
}

static bool check_flags(const struct command *command, td_error *error) {
    const struct rpc_call *call = &command->call;
    output_format format = command->target.format;
    if (format != FORMAT_PREVIEW && !call->gives_elements)
        return td_fail(error, TD_INVALID_ARGUMENT, "-o has nothing to write: %s",
                       call->kind == METHOD_OPERATOR ? "store= leaves the result in the daemon"
                                                     : "this method gives no tensor");
    if (format != FORMAT_PREVIEW && format != FORMAT_NPZ && call->results.count > 1)
        return td_fail(error, TD_INVALID_ARGUMENT, "there are %zu results, so -o needs a .npz file",
                       call->results.count);
    if ((command->profile || command->trace_path) &&
        (call->kind != METHOD_OPERATOR || command->dry_run))
        return td_fail(error, TD_INVALID_ARGUMENT, "there is no computation to profile");
    return !command->dry_run || call->kind != METHOD_OTHER ||
           td_fail(error, TD_INVALID_ARGUMENT, "%s has no --dry-run", call->method);
}

static int run_call(struct command *command, struct catalog *catalog) {
    td_error error;
    int status = EXIT_SUCCESS;
    if (!call_parse(&command->call, catalog, command->line.words, command->line.word_count,
                    &error) ||
        !check_flags(command, &error))
        status = report_call_error(&error);
    else if (!perform(command, &error))
        status = report_failure(&error);
    else if (command->call.private_name && !command->dry_run)
        print_message("%s ends with this command's connection; public/%s would stay",
                      command->call.private_name, command->call.private_name);
    destination_close(&command->destination);
    return status;
}

/* Help is for the step that the user was writing: the last. */
static int run_help(const struct command_line *line, struct catalog *catalog) {
    size_t first = 0;
    for (size_t i = 1; i < line->word_count; i++) {
        if (strcmp(line->words[i - 1], "then") == 0)
            first = i;
    }
    td_error error;
    struct signature signature;
    if (!signature_find(catalog, line->words + first, line->word_count - first, &signature, &error))
        return report_call_error(&error);
    print_signature(&signature);
    return EXIT_SUCCESS;
}

static int run(struct command *command) {
    td_error error;
    bool compares = strcmp(command->line.words[0], "compare") == 0;
    if (compares && (command->target.format != FORMAT_PREVIEW || command->trace_path ||
                     command->time || command->dry_run || command->profile))
        return report_usage_error(
            &(td_error){TD_INVALID_ARGUMENT,
                        "compare takes none of -o, --time, --profile, --trace and --dry-run"});
    command->client = command_line_connect(&command->line, &error);
    struct catalog catalog = {command->client};
    int status = !command->client     ? report_failure(&error)
                 : compares           ? run_compare(command->client, &command->line)
                 : command->line.help ? run_help(&command->line, &catalog)
                                      : run_call(command, &catalog);
    td_close(command->client);
    return status;
}

static bool read_target(const char *text, void *target, td_error *error) {
    return read_text(text, &text, error) && output_target_parse(text, target, error);
}

static bool read_trace_path(const char *text, void *target, td_error *error) {
    return read_path_of_format(text, "json", target, error);
}

int main(int argc, char **argv) {
    struct command command = {0};
    const struct flag flags[] = {
        {"output", "FILE", read_target, &command.target,
         "write .npy, .npz, .png or .jpg; - or png:- is stdout", 'o'},
        {"time", NULL, read_switch, &command.time, "report the shape and the round trip's time", 0},
        {"profile", NULL, read_switch, &command.profile,
         "report each fused step's time, GFLOP/s and bytes", 0},
        {"trace", "FILE", read_trace_path, &command.trace_path,
         "write that as a .json trace for Perfetto", 0},
        {"dry-run", NULL, read_switch, &command.dry_run, "only check the call and show the shape",
         0},
        {0},
    };
    td_error error;
    if (!command_line_parse(&command.line, flags, argc, argv, &error))
        return report_usage_error(&error);
    if (command.line.version) {
        puts("tensorctl " TENSORD_VERSION);
    } else if (command.line.word_count > 0) {
        return finish(run(&command));
    } else if (command.line.help) {
        print_help(introduction, flags);
    } else {
        td_error_set(&error, TD_INVALID_ARGUMENT, "expected an operator");
        return report_usage_error(&error);
    }
    return finish(EXIT_SUCCESS);
}
