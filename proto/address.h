/* Where a daemon listens: "unix:PATH" or "tcp:HOST:PORT", with an IPv6 host in brackets. */
#pragma once

#include "proto/error.h"

#include <netdb.h>
#include <sys/un.h>

#define TD_SYSTEM_SOCKET "/run/tensord/tensord.sock"

typedef struct {
    bool is_tcp;
    struct sockaddr_un local; /* unless is_tcp: ready for bind or connect, its path terminated */
    char host[256];           /* without brackets */
    char port[6];
    char text[272]; /* the whole address, escaped, for messages */
} td_address;

/* Fails with invalid_argument. */
bool td_address_parse(const char *text, td_address *address, td_error *error);

/* $TENSORD_ADDRESS; else the user's private socket, if it exists; else the system service's. With
 * neither, this or the connect that follows fails with `disconnected`.
 *
 * The private socket is tensord.sock in $XDG_RUNTIME_DIR/tensord, else in /tmp/tensord-UID. */
bool td_address_for_client(td_address *address, td_error *error);

/* $TENSORD_ADDRESS; else the user's private socket, whose folder this makes. */
bool td_address_for_daemon(td_address *address, td_error *error);

/* Looks up a TCP address, which may block. The caller frees the list with freeaddrinfo. */
bool td_address_resolve(const td_address *address, struct addrinfo **list, td_error *error);
