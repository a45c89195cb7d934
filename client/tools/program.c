#include "client/tools/program.h"

#include "client/tools/format.h"
#include "client/tools/output.h"
#include "proto/address.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A million seconds still fit an int of milliseconds. */
enum { MAX_FLAGS = 24, MAX_SECONDS = 1000000, MAX_RETRIES = 1000000 };

/* How long after --timeout we still wait for the daemon's own refusal, which says more. */
enum { GRACE_MS = 1000 };

/* getopt's codes: for a word, given a leading "-" in its letters; and ours for a long flag. */
enum { A_WORD = 1, FIRST_LONG_FLAG = 256 };

bool read_switch(const char *text, void *target, td_error *error) {
    (void)text, (void)error;
    *(bool *)target = true;
    return true;
}

bool read_text(const char *text, void *target, td_error *error) {
    *(const char **)target = text;
    return *text || td_fail(error, TD_INVALID_ARGUMENT, "the value is empty");
}

bool read_count(const char *text, void *target, td_error *error) {
    char *end;
    errno = 0;
    int64_t count = strtoll(text, &end, 10);
    if (end == text || *end || errno || count < 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a whole number from 0, got %s",
                       td_quote(td_text_of(text)).string);
    *(int64_t *)target = count;
    return true;
}

bool read_seconds(const char *text, void *target, td_error *error) {
    char *end;
    double seconds = strtod(text, &end);
    if (end == text || *end || !(seconds >= 0 && seconds <= MAX_SECONDS))
        return td_fail(error, TD_INVALID_ARGUMENT, "expected seconds from 0 to %d, got %s",
                       MAX_SECONDS, td_quote(td_text_of(text)).string);
    *(double *)target = seconds;
    return true;
}

bool read_path_of_format(const char *text, const char *format, const char **path, td_error *error) {
    if (strcasecmp(output_format_name(text, format, path), format) != 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: only .%s can be written", text, format);
    return read_text(*path, path, error);
}

bool is_http_address(const char *address) {
    return address && strncmp(address, HTTP_SCHEME, strlen(HTTP_SCHEME)) == 0;
}

static bool read_address(const char *text, void *target, td_error *error) {
    td_address address;
    struct command_line *line = target;
    return ((line->takes_http && is_http_address(text)) ||
            td_address_parse(text, &address, error)) &&
           read_text(text, &line->address, error);
}

typedef struct {
    struct flag rows[MAX_FLAGS];
    int count;
} flag_table;

static flag_table all_flags(struct command_line *line, const struct flag *own) {
    const struct flag shared[] = {
        {"connect", "ADDRESS", read_address, line,
         "unix:PATH or tcp:HOST:PORT; default $TENSORD_ADDRESS", 0},
        {"token-file", "FILE", read_text, &line->token_file,
         "the token for TCP; default $TENSORD_TOKEN[_FILE]", 0},
        {"timeout", "SECONDS", read_seconds, &line->timeout_seconds,
         "give up on a request after this long", 0},
        {"retries", "N", read_count, &line->retries, "reconnect and repeat a request up to N times",
         0},
        {"help", NULL, read_switch, &line->help, "show this text", 'h'},
        {"version", NULL, read_switch, &line->version, "show the version", 0},
    };
    flag_table table = {0};
    for (; own->name; own++)
        table.rows[table.count++] = *own;
    assert((size_t)table.count + sizeof shared / sizeof *shared <= MAX_FLAGS);
    memcpy(table.rows + table.count, shared, sizeof shared);
    table.count += (int)(sizeof shared / sizeof *shared);
    return table;
}

static bool apply_flag(const flag_table *table, int code, const char *word, td_error *error) {
    for (int i = 0; i < table->count; i++) {
        const struct flag *row = &table->rows[i];
        if (code != FIRST_LONG_FLAG + i && code != row->letter)
            continue;
        if (row->read(optarg, row->target, error))
            return true;
        td_error_prefix(error, "--%s: ", row->name);
        return false;
    }
    return td_fail(error, TD_INVALID_ARGUMENT, code == ':' ? "%s needs a value" : "unknown flag %s",
                   td_quote(td_text_of(word)).string);
}

bool command_line_parse(struct command_line *line, const struct flag *own, int argc, char **argv,
                        td_error *error) {
    *line = (struct command_line){line->takes_http, .words = argv + 1};
    flag_table table = all_flags(line, own);
    struct option options[MAX_FLAGS + 1] = {0};
    char letters[sizeof "-:" + MAX_FLAGS * sizeof "o:"] = "-:", *end = letters + strlen(letters);
    for (int i = 0; i < table.count; i++) {
        const struct flag *row = &table.rows[i];
        options[i] = (struct option){row->name, row->value_name != NULL, NULL, FIRST_LONG_FLAG + i};
        if (row->letter)
            end += sprintf(end, "%c%s", row->letter, row->value_name ? ":" : "");
    }
    for (int at = optind, code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;
         at = optind) {
        if (code == A_WORD)
            line->words[line->word_count++] = optarg;
        else if (!apply_flag(&table, code, argv[at], error))
            return false;
    }
    while (optind < argc)
        line->words[line->word_count++] = argv[optind++];
    return true;
}

void print_help(const char *introduction, const struct flag *own) {
    struct command_line unused;
    flag_table table = all_flags(&unused, own);
    printf("%s\nFlags:\n", introduction);
    for (int i = 0; i < table.count; i++) {
        const struct flag *row = &table.rows[i];
        const char *letter = row->letter ? arena_print("-%c, ", row->letter) : "";
        printf("  %-22s %s\n", arena_print("%s--%s %s", letter, row->name, row->value_name ?: ""),
               row->summary);
    }
}

int command_line_timeout_ms(const struct command_line *line) {
    return (int)ceil(line->timeout_seconds * 1000);
}

td_client *command_line_connect(const struct command_line *line, td_error *error) {
    int limit_ms = command_line_timeout_ms(line);
    return td_connect_with(
        line->address,
        TD_SETTINGS(.token_file = line->token_file, .connect_timeout_ms = limit_ms,
                    .reply_timeout_ms = limit_ms ? limit_ms + GRACE_MS : 0,
                    .retries = line->retries < MAX_RETRIES ? (int)line->retries : MAX_RETRIES,
                    .retry_shared = true),
        error);
}

td_arg command_line_deadline(const struct command_line *line) {
    int limit_ms = command_line_timeout_ms(line);
    return limit_ms ? td_timeout_ms(limit_ms) : (td_arg){0};
}

void print_message(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, format_text(text));
}

int report_failure(const td_error *error) {
    /* Scripts tell the daemon's refusals apart by their codes; these two add nothing. */
    if (error->code == TD_INVALID_ARGUMENT || error->code == TD_SYSTEM)
        print_message("%s", error->message);
    else
        print_message("%s: %s", td_code_name(error->code), error->message);
    return EXIT_FAILURE;
}

int report_usage_error(const td_error *error) {
    print_message("%s", error->message);
    fprintf(stderr, "Try '%s --help'.\n", program_invocation_short_name);
    return EXIT_USAGE;
}

int report_call_error(const td_error *error) {
    bool is_usage = error->code == TD_INVALID_ARGUMENT || error->code == TD_UNKNOWN_METHOD;
    return is_usage ? report_usage_error(error) : report_failure(error);
}

int finish(int status) {
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    print_message("cannot write standard output: %s", strerror(errno));
    return EXIT_FAILURE;
}
