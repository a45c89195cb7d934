/* Making, and removing, the sockets that the daemon listens on. */
#pragma once

#include "proto/address.h"

#include <sys/stat.h>

enum { MAX_ENDPOINTS = 64 };

struct endpoint {
    int socket;
    bool is_tcp;
    /* The file that the daemon made for it, if any: another may since have taken the path. */
    char path[sizeof(struct sockaddr_un)];
    dev_t device;
    ino_t file;
};

struct endpoints {
    struct endpoint items[MAX_ENDPOINTS];
    size_t count;
    mode_t socket_mode;
    bool loopback_only;
};

/* Adds one for a path, or one for each address that a host has. On failure, any that it has added
 * are still to be closed. */
bool endpoints_open(struct endpoints *endpoints, const td_address *address, td_error *error);

/* Adds those that a service manager has passed. */
bool endpoints_inherit(struct endpoints *endpoints, td_error *error);

void endpoints_close(struct endpoints *endpoints);
