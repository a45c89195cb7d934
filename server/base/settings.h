/* The command line. Settings do not change once the daemon runs. */
#pragma once

#include "kernels/isa.h"
#include "proto/address.h"
#include "proto/token.h"
#include "server/base/log.h"

#include <stdio.h>
#include <sys/types.h>

enum { MAX_ADDRESSES = 16, MAX_THREADS = 1024, MAX_MODEL_FLAGS = 256 };

/* The uses of a flag that gives models of --models a number, as NAME=N. */
typedef struct {
    struct {
        td_text name;
        size_t number;
    } items[MAX_MODEL_FLAGS];
    size_t count;
} model_numbers;

struct settings {
    enum { SERVE, SHOW_HELP, SHOW_VERSION } action;
    td_address listen[MAX_ADDRESSES], http[MAX_ADDRESSES];
    size_t listen_count, http_count;
    bool http_no_token;
    td_address metrics; /* is_tcp if there is one */
    int threads;
    isa instructions;
    size_t max_message, max_memory, max_connections;
    uint64_t stall_timeout_ns, drain_timeout_ns;
    uint64_t idle_exit_ns; /* 0 for never */
    mode_t socket_mode;
    log_level log_level;
    const char *model_paths[MAX_MODEL_FLAGS];
    size_t model_path_count;
    model_numbers max_batches, precisions;
    char token[TD_MAX_TOKEN_BYTES + 1];
    size_t token_length; /* 0 if there is none */
};

void settings_init(struct settings *settings);

/* Starts from the defaults. Fails with invalid_argument for a wrong command line, and with another
 * code for what is wrong elsewhere, such as in the token's file. The words outlast the settings. */
bool settings_parse(struct settings *settings, int count, char **words, td_error *error);

/* Without a token of its own, it accepts any. Its time depends on nothing of that token. */
bool settings_accept_token(const struct settings *settings, td_text given);

void settings_print_help(FILE *file);
