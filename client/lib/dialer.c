#include "client/lib/dialer.h"

#include "client/lib/request.h"
#include "proto/token.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { MAX_PROBE_SECONDS = 60 };

/* Blanks at its ends are no part of a token, as in a token file. */
static bool copy_token(const char *given, char **token, td_error *error) {
    given += strspn(given, " \t");
    size_t length = strlen(given);
    while (length > 0 && strchr(" \t\r\n", given[length - 1]))
        length--;
    *token = strndup(given, length);
    return *token || td_out_of_memory(error);
}

static bool read_token(const char *path, char **token, td_error *error) {
    char line[TD_MAX_TOKEN_BYTES + 1];
    return td_token_read(path, line, error) && copy_token(line, token, error);
}

bool td_find_token(const td_settings *settings, char **token, td_error *error) {
    *token = NULL;
    if (settings->token)
        return copy_token(settings->token, token, error);
    if (settings->token_file)
        return read_token(settings->token_file, token, error);
    const char *given = secure_getenv("TENSORD_TOKEN"), *path = secure_getenv("TENSORD_TOKEN_FILE");
    if (given && *given)
        return copy_token(given, token, error);
    return !path || !*path || read_token(path, token, error);
}

bool td_dialer_init(td_dialer *dialer, const char *address, const td_settings *settings,
                    td_error *error) {
    *dialer = (td_dialer){.socket = -1, .host_timeout_ms = settings->host_timeout_ms};
    if (address ? !td_address_parse(address, &dialer->address, error)
                : !td_address_for_client(&dialer->address, error))
        return false;
    if (dialer->address.is_tcp)
        return td_find_token(settings, &dialer->token, error) &&
               td_address_resolve(&dialer->address, &dialer->resolved, error);
    dialer->local = (struct addrinfo){.ai_family = AF_UNIX,
                                      .ai_addr = (struct sockaddr *)&dialer->address.local,
                                      .ai_addrlen = sizeof dialer->address.local};
    return true;
}

void td_dialer_destroy(td_dialer *dialer) {
    td_dialer_close(dialer);
    if (dialer->resolved)
        freeaddrinfo(dialer->resolved);
    free(dialer->token);
}

void td_dialer_close(td_dialer *dialer) {
    if (dialer->socket >= 0)
        close(dialer->socket);
    dialer->socket = -1;
}

/* A host that vanishes sends no reset. Keepalive probes make an idle connection expect
 * acknowledgements, and the user timeout bounds the wait for any acknowledgement. */
static void set_tcp_options(const td_dialer *dialer) {
    int socket = dialer->socket;
    int probe_seconds = MIN(MAX(dialer->host_timeout_ms / 3000, 1), MAX_PROBE_SECONDS);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &probe_seconds, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &probe_seconds, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &dialer->host_timeout_ms, sizeof(int));
}

static bool open_socket(td_dialer *dialer) {
    dialer->socket =
        socket(dialer->target->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (dialer->socket < 0)
        return false;
    dialer->generation++;
    if (dialer->address.is_tcp)
        set_tcp_options(dialer);
    return true;
}

/* Gives an errno. On a socket that is connecting, `connect` tells how far that has come. */
static int try_target(td_dialer *dialer) {
    if (dialer->socket < 0 && !open_socket(dialer))
        return errno;
    const struct addrinfo *target = dialer->target;
    return connect(dialer->socket, target->ai_addr, target->ai_addrlen) == 0 ? 0 : errno;
}

td_dial_status td_dial(td_dialer *dialer, td_error *error) {
    if (dialer->socket < 0)
        dialer->target = dialer->resolved ? dialer->resolved : &dialer->local;
    int cause;
    do {
        cause = try_target(dialer);
        if (cause == 0 || cause == EISCONN)
            return DIAL_CONNECTED;
        if (cause == EINPROGRESS || cause == EALREADY)
            return DIAL_PENDING;
        if (cause == EAGAIN)
            return DIAL_BUSY;
        td_dialer_close(dialer);
        dialer->target = dialer->target->ai_next;
    } while (dialer->target);
    td_error_set(error, TD_DISCONNECTED, "cannot connect to %s: %s%s", dialer->address.text,
                 strerror(cause),
                 cause == ENOENT || cause == ECONNREFUSED ? "; is tensord running?" : "");
    return DIAL_FAILED;
}
