/* Opens sockets to one daemon's address without blocking, and knows the token that it wants. */
#pragma once

#include "client/lib/tensord.h"
#include "proto/address.h"

/* It points into itself, so it must not move. */
typedef struct {
    td_address address;
    char *token; /* NULL if there is none */
    int host_timeout_ms;

    struct addrinfo local, *resolved; /* for a Unix socket, and for TCP */
    const struct addrinfo *target;    /* the one that is being tried */

    int socket;          /* -1 if there is none */
    unsigned generation; /* counts the sockets */
} td_dialer;

typedef enum {
    DIAL_CONNECTED,
    DIAL_PENDING, /* call again when the socket is writable */
    DIAL_BUSY,    /* the listener's queue is full, and no event tells when that ends */
    DIAL_FAILED,
} td_dial_status;

/* The token of the settings, else of the environment, else NULL. The caller frees it. */
bool td_find_token(const td_settings *settings, char **token, td_error *error);

/* Reads the token and looks up the host, once and for all. Destroy it even after a failure. */
bool td_dialer_init(td_dialer *dialer, const char *address, const td_settings *settings,
                    td_error *error);
void td_dialer_destroy(td_dialer *dialer);

/* Starts to connect, or goes on with that, trying each of the host's addresses in turn. */
td_dial_status td_dial(td_dialer *dialer, td_error *error);

void td_dialer_close(td_dialer *dialer);
