/* Making, and removing, the sockets that the daemon listens on. */
#pragma once

#include "proto/address.h"

#include <sys/stat.h>

enum { MAX_ENDPOINTS = 64 };

typedef struct {
    int socket;
    bool is_tcp;
    /* The file that the daemon made for it, if any: another may since have taken the path. */
    char path[sizeof(struct sockaddr_un)];
    dev_t device;
    ino_t file;
} endpoint;

typedef struct {
    endpoint items[MAX_ENDPOINTS];
    size_t count;
    mode_t socket_mode;
    bool loopback_only;
} endpoints;

/* Adds one for a path, or one for each address that a host has. On failure, any that it has added
 * are still to be closed. */
bool endpoints_open(endpoints *set, const td_address *address, td_error *error);

/* Adds those that a service manager has passed. */
bool endpoints_inherit(endpoints *set, td_error *error);

void endpoints_close(endpoints *set);
