/* Runs the daemon of this build, or $TENSORD, for a test. Anything amiss fails the test. The daemon
 * dies with the test's process. */
#pragma once

#include "tests/testing.h"

#include <sys/types.h>

typedef struct {
    pid_t pid;
    char folder[32];      /* private; it goes with the daemon, so remove what you put in it */
    char path[48];        /* of the Unix socket */
    char address[56];     /* "unix:PATH" */
    int port;             /* on 127.0.0.1, or 0 */
    char tcp_address[32]; /* "tcp:127.0.0.1:PORT" */
    char token_file[48];  /* or empty */
} test_daemon;

#define DAEMON_FLAGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* These return once it accepts connections. `flags` may be NULL. */
test_daemon daemon_start(const char *const *flags);
test_daemon daemon_start_with_tcp(const char *const *flags);
test_daemon daemon_start_with_token(const char *file_text, const char *const *flags);

/* Makes its folder and its addresses, for a test that starts the process itself. */
test_daemon daemon_prepare(int port);

/* Starts the process of a prepared one, and does not wait for it to listen. */
void daemon_spawn(test_daemon *daemon, const char *const *flags);

/* Sends SIGTERM, then daemon_wait. */
void daemon_stop(test_daemon *daemon);

/* Waits for it to exit with 0 and to leave no socket file. */
void daemon_wait(test_daemon *daemon);

/* Kills it, and starts another at the same addresses. */
void daemon_restart(test_daemon *daemon, const char *const *flags);

/* A port on 127.0.0.1 that was free just now. */
int free_port(void);

/* A blocking socket, or -1. */
int connect_to_path(const char *path);
int connect_to_port(int port);

/* Sends the head of a POST after which the daemon closes. Each of `headers` has its line end. */
bool http_send_head(int socket, const char *path, const char *headers, size_t length);

/* Reads until the daemon closes. Gives the status, or 0 if there was no reply. The body is
 * terminated, and lasts until the next call. */
int http_receive(int socket, const char **body, size_t *length);
