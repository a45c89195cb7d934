/* The load tool's command line. */
#pragma once

#include "client/tools/bench/load.h"

enum { MAX_SWEEP = 32 };

typedef struct {
    size_t count;
    double values[MAX_SWEEP];
} sweep;

struct settings {
    struct command_line line;
    sweep connections, depths, rates;
    run_length warmup, length;
    transport transport;
    bool is_http;
    int64_t check_every;
    const char *mix_path, *plot_path;
    bool json;
};

/* Prints the help or the version if the line asks for it. */
bool settings_parse(struct settings *settings, int argc, char **argv, td_error *error);

/* The levels are all combinations of the sweeps' values. The rate changes fastest. */
size_t settings_level_count(const struct settings *settings);
load_level settings_level(const struct settings *settings, size_t index);
