/* What the two programs share at their edges: flags, messages, exit statuses, and connecting. */
#pragma once

#include "client/lib/tensord.h"
#include "proto/error.h"

enum { EXIT_USAGE = 2 };

#define HTTP_SCHEME "http://"

/* Takes NULL too. */
bool is_http_address(const char *address);

/* Reads a flag's value into `target`, whose type goes with the reader. */
typedef bool flag_reader(const char *text, void *target, td_error *error);

flag_reader read_switch;  /* bool */
flag_reader read_text;    /* const char * */
flag_reader read_count;   /* int64_t, from 0 */
flag_reader read_seconds; /* double, from 0 */

/* For an output that has only one format, which its ending or its prefix must not contradict. */
bool read_path_of_format(const char *text, const char *format, const char **path, td_error *error);

/* A table of these drives both parsing and --help. It ends with a zeroed row. */
struct flag {
    const char *name;
    const char *value_name; /* NULL for a switch */
    flag_reader *read;
    void *target;
    const char *summary;
    char letter;
};

/* The flags that both programs take, and the words that are no flags. */
struct command_line {
    bool takes_http; /* for the program to set before the parsing */
    const char *address, *token_file;
    double timeout_seconds; /* 0 for none */
    int64_t retries;
    bool help, version;
    char **words; /* within argv */
    size_t word_count;
};

/* Flags may stand anywhere among the words. `own` are the program's other flags. */
bool command_line_parse(struct command_line *line, const struct flag *own, int argc, char **argv,
                        td_error *error);

void print_help(const char *introduction, const struct flag *own);

td_client *command_line_connect(const struct command_line *line, td_error *error);

/* The option that has the daemon keep to --timeout, zeroed if there is none. */
td_arg command_line_deadline(const struct command_line *line);

/* 0 without --timeout. */
int command_line_timeout_ms(const struct command_line *line);

/* Prints one line on standard error, after the program's name, with control characters escaped. */
void print_message(const char *format, ...) TD_PRINTF(1);

/* These print the error, and return the exit status. */
int report_failure(const td_error *error);
int report_usage_error(const td_error *error);

/* For an error in parsing a call, which may be the user's or the daemon's. */
int report_call_error(const td_error *error);

/* Returns `status`, or 1 if standard output could not be written. */
int finish(int status);
