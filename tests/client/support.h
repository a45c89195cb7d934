/* What the tests of libtensord share. */
#pragma once

#include "client/lib/tensord.h"
#include "tests/daemon.h"
#include "tests/notation.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How long to wait for what is sure to come, however busy the machine is. */
enum { PATIENCE_MS = 60000 };

/* What a daemon holds for a client that only asks for `stats`: the page that it answers in. */
enum { OBSERVER_BYTES = 5000 };

/* For whatever call is being checked. */
extern td_error error;

#define assert_ok(call) check_ok((call), __FILE__, __LINE__)
#define assert_fails(call, code, part) \
    check_error((call) ? NULL : &error, code, part, __FILE__, __LINE__)

/* Receives a reply, checks its code and part of its message, and releases it. */
#define assert_reply(client, code, part) check_reply(client, code, part, __FILE__, __LINE__)

void check_ok(bool ok, const char *file, int line);
void check_error(const td_error *got, td_code code, const char *part, const char *file, int line);
void check_reply(td_client *client, td_code code, const char *part, const char *file, int line);

td_client *connect_to(const char *address, const td_settings *settings);

void fill_pattern(const td_tensor *tensor);
void assert_pattern(const void *bytes, size_t offset, size_t size);

/* A uint8 tensor of the pattern, from malloc. */
td_tensor new_plane(int64_t height, int64_t width);

/* That `y` is the plane `x` with a border of one 0. */
void assert_padded(const td_tensor *x, const td_tensor *y);

/* The arguments of a `pad` for that. */
#define PAD(x, ...) TD_ARGS(td_tensor_arg("x", x), td_int_arg("pads", 1), ##__VA_ARGS__)

/* A figure from the daemon's `stats`. */
int64_t daemon_figure(td_client *client, const char *name);
void await_figure(td_client *client, const char *name, int64_t least, int64_t most);
