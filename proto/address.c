#include "proto/address.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool parse_path(const char *path, td_address *address, td_error *error) {
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof address->local.sun_path)
        return td_fail(error, TD_INVALID_ARGUMENT, "a socket's path has 1 to %zu bytes, got %zu",
                       sizeof address->local.sun_path - 1, length);
    address->local.sun_family = AF_UNIX;
    memcpy(address->local.sun_path, path, length);
    return true;
}

static bool parse_port(const char *port, td_address *address, td_error *error) {
    size_t digits = strspn(port, "0123456789");
    unsigned long number = strtoul(port, NULL, 10);
    if (port[digits] || digits >= sizeof address->port || number < 1 || number > UINT16_MAX)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a port from 1 to 65535, got %s",
                       td_quote(td_text_of(port)).string);
    memcpy(address->port, port, digits);
    return true;
}

static bool parse_host_and_port(const char *text, td_address *address, td_error *error) {
    const char *colon = strrchr(text, ':');
    td_text host = {text, colon ? (size_t)(colon - text) : 0};
    bool bracketed = host.length >= 2 && text[0] == '[' && colon[-1] == ']';
    if (bracketed)
        host = (td_text){text + 1, host.length - 2};
    if (host.length == 0 || host.length >= sizeof address->host ||
        strcspn(host.bytes, bracketed ? "[]" : "[]:") < host.length)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "expected tcp:HOST:PORT, with an IPv6 host in brackets, got %s",
                       td_quote(td_text_of(address->text)).string);
    memcpy(address->host, host.bytes, host.length);
    address->is_tcp = true;
    return parse_port(colon + 1, address, error);
}

bool td_address_parse(const char *text, td_address *address, td_error *error) {
    *address = (td_address){0};
    td_escape(td_text_of(text), address->text, sizeof address->text);
    if (strncmp(text, "unix:", strlen("unix:")) == 0)
        return parse_path(text + strlen("unix:"), address, error);
    if (strncmp(text, "tcp:", strlen("tcp:")) == 0)
        return parse_host_and_port(text + strlen("tcp:"), address, error);
    return td_fail(error, TD_INVALID_ARGUMENT, "expected unix:PATH or tcp:HOST:PORT, got %s",
                   td_quote(td_text_of(text)).string);
}

static const char *address_from_environment(void) {
    const char *text = secure_getenv("TENSORD_ADDRESS");
    return text && *text ? text : NULL;
}

static bool parse_from_environment(td_address *address, td_error *error) {
    return td_address_parse(address_from_environment(), address, error) ||
           td_blame("TENSORD_ADDRESS", error);
}

/* Whether no other user can have put a socket in this folder. */
static bool is_private(const char *folder) {
    struct stat status;
    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* After `su`, $XDG_RUNTIME_DIR may still be another user's. */
static void find_private_folder(char folder[PATH_MAX]) {
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    if (runtime && runtime[0] == '/' && is_private(runtime))
        snprintf(folder, PATH_MAX, "%s/tensord", runtime);
    else
        snprintf(folder, PATH_MAX, "/tmp/tensord-%u", geteuid());
}

static bool socket_in(const char *folder, td_address *address, td_error *error) {
    char text[PATH_MAX + sizeof "unix:/tensord.sock"];
    snprintf(text, sizeof text, "unix:%s/tensord.sock", folder);
    return td_address_parse(text, address, error);
}

static bool refuse_folder(const char *folder, td_error *error) {
    return td_fail(error, TD_SYSTEM, "%s is not a folder that only this user can write to",
                   td_quote(td_text_of(folder)).string);
}

bool td_address_for_client(td_address *address, td_error *error) {
    if (address_from_environment())
        return parse_from_environment(address, error);
    char folder[PATH_MAX];
    find_private_folder(folder);
    if (!socket_in(folder, address, error))
        return false;
    bool trusted = is_private(folder);
    if (trusted && access(address->local.sun_path, F_OK) == 0)
        return true;
    if (access(TD_SYSTEM_SOCKET, F_OK) == 0)
        return td_address_parse("unix:" TD_SYSTEM_SOCKET, address, error);
    if (trusted)
        return true;
    if (access(folder, F_OK) == 0)
        return refuse_folder(folder, error);
    /* Trying it anyway would give another user the time to make the folder. */
    return td_fail(error, TD_DISCONNECTED, "cannot connect to %s or unix:%s: is tensord running?",
                   address->text, TD_SYSTEM_SOCKET);
}

bool td_address_for_daemon(td_address *address, td_error *error) {
    if (address_from_environment())
        return parse_from_environment(address, error);
    char folder[PATH_MAX];
    find_private_folder(folder);
    if (mkdir(folder, S_IRWXU) != 0 && errno != EEXIST)
        return td_fail(error, TD_SYSTEM, "cannot make %s: %s", td_quote(td_text_of(folder)).string,
                       strerror(errno));
    return is_private(folder) ? socket_in(folder, address, error) : refuse_folder(folder, error);
}

bool td_address_resolve(const td_address *address, struct addrinfo **list, td_error *error) {
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int status = getaddrinfo(address->host, address->port, &hints, list);
    if (status != 0)
        return td_fail(error, TD_SYSTEM, "cannot resolve %s: %s", address->text,
                       gai_strerror(status));
    return true;
}
