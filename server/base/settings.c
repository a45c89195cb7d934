#include "server/base/settings.h"

#include "graph/onnx/model.h"
#include "server/base/machine.h"
#include "server/base/units.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static bool expected(const char *what, const char *text, td_error *error) {
    return td_fail(error, TD_INVALID_ARGUMENT, "expected %s, got %s", what,
                   td_quote(td_text_of(text)).string);
}

/* Digits, perhaps with a fraction: not the signs, exponents and words that strtod also takes. */
static const char *read_decimal(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    return end > text && end == text + strspn(text, "0123456789.") ? end : NULL;
}

static bool parse_count(const char *text, size_t most, size_t *count, td_error *error) {
    char *end;
    *count = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || *count < 1 || *count > most)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a number from 1 to %zu, got %s", most,
                       td_quote(td_text_of(text)).string);
    return true;
}

static bool parse_size(const char *text, size_t *bytes, td_error *error) {
    static const char suffixes[] = "KMG";
    double number;
    const char *end = read_decimal(text, &number);
    const char *suffix = end && *end ? strchr(suffixes, toupper((unsigned char)*end)) : NULL;
    if (suffix) {
        number *= (double)(KIB << 10 * (suffix - suffixes));
        end++;
    }
    if (!end || *end || number < 1 || number > 0x1p50)
        return expected("a size such as 65536, 512K, 64M or 2G", text, error);
    *bytes = (size_t)number;
    return true;
}

static bool parse_seconds(const char *text, uint64_t *nanoseconds, td_error *error) {
    double number;
    const char *end = read_decimal(text, &number);
    if (!end || *end || number > 1e9)
        return expected("seconds, such as 30 or 0.5", text, error);
    *nanoseconds = (uint64_t)(number * SECOND);
    return true;
}

static bool add_address(td_address *addresses, size_t *count, const char *text, td_error *error) {
    if (*count == MAX_ADDRESSES)
        return td_fail(error, TD_INVALID_ARGUMENT, "at most %d addresses", MAX_ADDRESSES);
    return td_address_parse(text, &addresses[(*count)++], error);
}

static bool set_listen(struct settings *settings, const char *text, td_error *error) {
    return add_address(settings->listen, &settings->listen_count, text, error);
}

static bool set_http(struct settings *settings, const char *text, td_error *error) {
    return add_address(settings->http, &settings->http_count, text, error);
}

static bool set_http_no_token(struct settings *settings, const char *text, td_error *error) {
    (void)text, (void)error;
    settings->http_no_token = true;
    return true;
}

static bool set_metrics(struct settings *settings, const char *text, td_error *error) {
    return td_address_parse(text, &settings->metrics, error) &&
           (settings->metrics.is_tcp || expected("tcp:HOST:PORT", text, error));
}

static bool set_threads(struct settings *settings, const char *text, td_error *error) {
    size_t threads;
    if (!parse_count(text, MAX_THREADS, &threads, error))
        return false;
    settings->threads = (int)threads;
    return true;
}

static bool set_isa(struct settings *settings, const char *text, td_error *error) {
    return isa_parse(text, &settings->instructions, error);
}

static bool set_max_message(struct settings *settings, const char *text, td_error *error) {
    return parse_size(text, &settings->max_message, error);
}

static bool set_max_memory(struct settings *settings, const char *text, td_error *error) {
    return parse_size(text, &settings->max_memory, error);
}

static bool set_max_connections(struct settings *settings, const char *text, td_error *error) {
    return parse_count(text, INT32_MAX, &settings->max_connections, error);
}

static bool set_stall_timeout(struct settings *settings, const char *text, td_error *error) {
    return parse_seconds(text, &settings->stall_timeout_ns, error) &&
           (settings->stall_timeout_ns > 0 || expected("more than 0 seconds", text, error));
}

static bool set_drain_timeout(struct settings *settings, const char *text, td_error *error) {
    return parse_seconds(text, &settings->drain_timeout_ns, error);
}

static bool set_idle_exit(struct settings *settings, const char *text, td_error *error) {
    return parse_seconds(text, &settings->idle_exit_ns, error);
}

static bool set_socket_mode(struct settings *settings, const char *text, td_error *error) {
    char *end;
    unsigned long mode = strtoul(text, &end, 8);
    if (!isdigit((unsigned char)*text) || *end || mode > 0777)
        return expected("an octal mode, such as 0660", text, error);
    settings->socket_mode = (mode_t)mode;
    return true;
}

static bool set_token_file(struct settings *settings, const char *path, td_error *error) {
    if (!td_token_read(path, settings->token, error)) {
        error->code = TD_SYSTEM; /* The command line itself is right. */
        return false;
    }
    settings->token_length = strlen(settings->token);
    return true;
}

static bool set_models(struct settings *settings, const char *path, td_error *error) {
    if (settings->model_path_count == MAX_MODEL_FLAGS)
        return td_fail(error, TD_INVALID_ARGUMENT, "at most %d paths", MAX_MODEL_FLAGS);
    settings->model_paths[settings->model_path_count++] = path;
    return true;
}

static bool add_model_number(model_numbers *given, const char *text, td_error *error) {
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text)
        return expected("NAME=N", text, error);
    if (given->count == MAX_MODEL_FLAGS)
        return td_fail(error, TD_INVALID_ARGUMENT, "at most %d models", MAX_MODEL_FLAGS);
    given->items[given->count].name = (td_text){text, (size_t)(equals - text)};
    return parse_count(equals + 1, INT32_MAX, &given->items[given->count++].number, error);
}

static bool set_max_batch(struct settings *settings, const char *text, td_error *error) {
    return add_model_number(&settings->max_batches, text, error);
}

static bool set_precision(struct settings *settings, const char *text, td_error *error) {
    model_numbers *given = &settings->precisions;
    return add_model_number(given, text, error) &&
           (model_takes_precision(given->items[given->count - 1].number) ||
            expected("NAME=32, NAME=16 or NAME=8", text, error));
}

static bool set_log_level(struct settings *settings, const char *text, td_error *error) {
    return log_level_parse(text, &settings->log_level) ||
           expected("error, warning, info or debug", text, error);
}

static const struct {
    const char *name, *operand, *help;
    bool (*set)(struct settings *settings, const char *text, td_error *error);
} flags[] = {
    {"listen", "ADDRESS", "unix:PATH or tcp:HOST:PORT; may be repeated", set_listen},
    {"http", "ADDRESS", "serve models as KServe and Triton do; may be repeated", set_http},
    {"http-no-token", "", "on any address, where the network is the guard", set_http_no_token},
    {"models", "PATH", "NAME.onnx, or a folder of models; may be repeated", set_models},
    {"max-batch", "NAME=N", "merge that model's requests, up to N samples", set_max_batch},
    {"precision", "NAME=BITS", "of that model's products: 32, 16 or 8", set_precision},
    {"threads", "N", "default: the CPUs that this process may use", set_threads},
    {"isa", "NAME", "baseline, avx2 or avx512; default: the CPU's best", set_isa},
    {"max-message", "SIZE", "of a request or an inline result; default: 1G", set_max_message},
    {"max-memory", "SIZE", "default: half of the RAM or cgroup limit", set_max_memory},
    {"max-connections", "N", "default: 4096", set_max_connections},
    {"stall-timeout", "SECONDS", "for a transfer that has stopped; default: 30", set_stall_timeout},
    {"drain-timeout", "SECONDS", "for work in flight at SIGTERM; default: 10", set_drain_timeout},
    {"idle-exit", "SECONDS", "end after so long without a client; default: never", set_idle_exit},
    {"socket-mode", "OCTAL", "of Unix sockets; default: 0600", set_socket_mode},
    {"token-file", "FILE", "its first line is what TCP clients must send", set_token_file},
    {"metrics", "ADDRESS", "serve /metrics, /healthz and /readyz over HTTP", set_metrics},
    {"log-level", "LEVEL", "error, warning, info or debug; default: info", set_log_level},
};
enum { FLAG_COUNT = LENGTH_OF(flags), FIRST_FLAG = 256 };

void settings_print_help(FILE *file) {
    fputs("Usage: tensord [OPTION]...\n"
          "Run ONNX models and tensor operators for other programs, by MessagePack or HTTP.\n\n",
          file);
    for (size_t i = 0; i < FLAG_COUNT; i++)
        fprintf(file, "  --%s %-*s %s\n", flags[i].name, 22 - (int)strlen(flags[i].name),
                flags[i].operand, flags[i].help);
    fputs("  --help, --version\n\n"
          "Without --listen: the sockets that systemd passes, else $TENSORD_ADDRESS, else\n"
          "this user's private socket. Sizes take K, M and G. Seconds may have a fraction.\n"
          "SIGHUP reads the models again.\n",
          file);
}

void settings_init(struct settings *settings) {
    *settings = (struct settings){
        .threads = MIN(machine_cpus(""), MAX_THREADS),
        .instructions = isa_best(),
        .max_message = GIB,
        .max_memory = machine_memory_bytes("") / 2,
        .max_connections = 4096,
        .stall_timeout_ns = 30 * SECOND,
        .drain_timeout_ns = 10 * SECOND,
        .socket_mode = 0600,
        .log_level = LOG_INFO,
    };
}

static bool apply_flag(struct settings *settings, int code, const char *word, td_error *error) {
    if (code == 'h' || code == 'V') {
        settings->action = code == 'h' ? SHOW_HELP : SHOW_VERSION;
        return true;
    }
    if (code < FIRST_FLAG)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s %s", td_quote(td_text_of(word)).string,
                       code == ':' ? "needs a value" : "is not an option");
    if (flags[code - FIRST_FLAG].set(settings, optarg, error))
        return true;
    td_error_prefix(error, "--%s: ", flags[code - FIRST_FLAG].name);
    return false;
}

bool settings_parse(struct settings *settings, int count, char **words, td_error *error) {
    struct option options[FLAG_COUNT + 3] = {{"help", no_argument, NULL, 'h'},
                                             {"version", no_argument, NULL, 'V'}};
    for (int i = 0; i < FLAG_COUNT; i++)
        options[2 + i] =
            (struct option){flags[i].name, *flags[i].operand ? required_argument : no_argument,
                            NULL, FIRST_FLAG + i};
    settings_init(settings);
    optind = 0;
    for (int at = 1; at < count && settings->action == SERVE; at = optind) {
        if (!apply_flag(settings, getopt_long(count, words, "+:h", options, NULL), words[at],
                        error))
            return false;
    }
    return true;
}

bool settings_accept_token(const struct settings *settings, td_text given) {
    volatile size_t difference = given.length ^ settings->token_length;
    for (size_t i = 0; i < MIN(given.length, sizeof settings->token); i++)
        difference |= (unsigned char)(given.bytes[i] ^ settings->token[i]);
    return difference == 0 || settings->token_length == 0;
}
