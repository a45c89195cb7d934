#include "client/tools/bench/settings.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char introduction[] =
    "Usage: tensord-bench [FLAG...] OP KEY=VALUE... [then OP KEY=VALUE...]...\n"
    "       tensord-bench [FLAG...] --mix FILE\n"
    "\n"
    "Puts load on the tensord daemon, checks the results, and reports throughput and\n"
    "latency. A call is written as for tensorctl, and a shape such as 8x64 or\n"
    "8x64:float64 makes a random tensor. A list such as --connections 1,2,4,8 makes a\n"
    "sweep. The exit status is 1 if any request failed.\n"
    "\n"
    "  tensord-bench --connections 16 --transport shared infer model=m x=1x3x224x224\n"
    "  tensord-bench --connect http://localhost:7480 infer model=m x=1x3x224x224\n"
    "  tensord-bench --connections 8 max_pool x=8x64x112x112 kernel=3 stride=2\n"
    "  tensord-bench --rate 1000,5000,20000 --plot pad.svg pad x=64x64 pads=1\n";

enum { MAX_COUNT = 65536, DEFAULT_SECONDS = 5, OPEN_LOOP_DEPTH = 16 };
enum { WARMUP_DIVISOR = 10, MAX_WARMUP_SECONDS = 1 };

static bool read_sweep(const char *text, sweep *to, bool whole, double least, double most,
                       td_error *error) {
    const char *rest = text;
    for (to->count = 0; to->count < MAX_SWEEP;) {
        char *end;
        double value = to->values[to->count++] = strtod(rest, &end);
        /* "10,000" would be a sweep over 10 and 0, and "1,050" over 1 and 50. */
        bool grouped = rest > text && rest[0] == '0' && rest[1] != '.';
        if (!(value >= least && value <= most) || (whole && value != floor(value)) || grouped)
            break;
        if (*end == '\0')
            return true;
        if (*end != ',')
            break;
        rest = end + 1;
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "expected a %snumber from %g to %g, or up to %d with commas for a sweep; got %s",
                   whole ? "whole " : "", least, most, MAX_SWEEP,
                   td_quote(td_text_of(text)).string);
}

static bool read_counts(const char *text, void *target, td_error *error) {
    return read_sweep(text, target, true, 1, MAX_COUNT, error);
}

static bool read_rates(const char *text, void *target, td_error *error) {
    return read_sweep(text, target, false, 1e-3, 1e9, error);
}

static bool read_plot_path(const char *text, void *target, td_error *error) {
    return read_path_of_format(text, "svg", target, error);
}

static bool read_transport(const char *text, void *target, td_error *error) {
    for (transport kind = 0; kind < TRANSPORT_COUNT; kind++) {
        if (strcmp(text, transport_names[kind]) == 0) {
            *(transport *)target = kind;
            return true;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "expected inline, stream, shared or json, got %s",
                   td_quote(td_text_of(text)).string);
}

static bool check_and_complete(struct settings *settings, td_error *error) {
    run_length *length = &settings->length;
    if ((settings->line.word_count > 0) == (settings->mix_path != NULL))
        return td_fail(error, TD_INVALID_ARGUMENT, "expected either a call or --mix");
    settings->is_http = is_http_address(settings->line.address);
    if (settings->transport != TRANSPORT_INLINE &&
        settings->is_http != (settings->transport == TRANSPORT_JSON))
        return td_fail(error, TD_INVALID_ARGUMENT, "--transport %s is %s --connect http://",
                       transport_names[settings->transport],
                       settings->is_http ? "not for" : "only for");
    if (settings->is_http && settings->line.retries > 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "--retries is not for --connect http://");
    if (length->requests != INT64_MAX && !isinf(length->seconds))
        return td_fail(error, TD_INVALID_ARGUMENT, "--requests and --duration exclude each other");
    if (length->requests == 0 || length->seconds == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "--requests or --duration must be above 0");

    if (length->requests == INT64_MAX && isinf(length->seconds))
        length->seconds = DEFAULT_SECONDS;
    if (isinf(settings->warmup.seconds))
        settings->warmup = (run_length){length->requests / WARMUP_DIVISOR,
                                        fmin(length->seconds / WARMUP_DIVISOR, MAX_WARMUP_SECONDS)};
    if (settings->depths.count == 0)
        settings->depths = (sweep){1, {settings->rates.values[0] > 0 ? OPEN_LOOP_DEPTH : 1}};
    return true;
}

bool settings_parse(struct settings *settings, int argc, char **argv, td_error *error) {
    const run_length endless = {INT64_MAX, INFINITY};
    *settings = (struct settings){.line.takes_http = true,
                                  .connections = {1, {1}},
                                  .rates = {1, {0}},
                                  .warmup = endless,
                                  .length = endless,
                                  .check_every = 1};
    const struct flag flags[] = {
        {"connections", "N", read_counts, &settings->connections, "how many to open; default 1", 0},
        {"depth", "N", read_counts, &settings->depths,
         "requests in flight on each; default 1, with --rate 16", 0},
        {"rate", "PER_SECOND", read_rates, &settings->rates, "an open loop with Poisson arrivals",
         0},
        {"requests", "N", read_count, &settings->length.requests, "stop after this many", 0},
        {"duration", "SECONDS", read_seconds, &settings->length.seconds,
         "stop after this long; default 5", 0},
        {"warmup", "SECONDS", read_seconds, &settings->warmup.seconds,
         "default: a tenth of the run, at most 1", 0},
        {"transport", "NAME", read_transport, &settings->transport,
         "inline (the default), stream, shared or json", 0},
        {"check-every", "N", read_count, &settings->check_every,
         "check every Nth result; default 1, and 0 for none", 0},
        {"mix", "FILE", read_text, &settings->mix_path, "lines of WEIGHT OP KEY=VALUE...", 0},
        {"json", NULL, read_switch, &settings->json, "print one JSON object", 0},
        {"plot", "FILE", read_plot_path, &settings->plot_path,
         "draw a sweep's throughput and latency as SVG", 0},
        {0},
    };
    if (!command_line_parse(&settings->line, flags, argc, argv, error))
        return false;
    if (settings->line.version)
        puts("tensord-bench " TENSORD_VERSION);
    else if (settings->line.help)
        print_help(introduction, flags);
    else
        return check_and_complete(settings, error);
    return true;
}

size_t settings_level_count(const struct settings *settings) {
    return settings->connections.count * settings->depths.count * settings->rates.count;
}

load_level settings_level(const struct settings *settings, size_t index) {
    size_t rates = settings->rates.count, depths = settings->depths.count;
    return (load_level){(int)settings->connections.values[index / rates / depths],
                        (int)settings->depths.values[index / rates % depths],
                        settings->rates.values[index % rates]};
}
