#include "server/sockets/endpoint.h"

#include "server/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define LOCK_SUFFIX ".tensord-lock"

enum { STREAM_SOCKET = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC };

static bool cannot_listen(const td_address *address, const char *cause, td_error *error) {
    return td_fail(error, TD_SYSTEM, "cannot listen on %s: %s", address->text, cause);
}

/* Takes the socket over. */
static struct endpoint *add(struct endpoints *endpoints, int socket, bool is_tcp, td_error *error) {
    if (endpoints->count == MAX_ENDPOINTS) {
        close(socket);
        td_error_set(error, TD_SYSTEM, "more than %d sockets to listen on", MAX_ENDPOINTS);
        return NULL;
    }
    endpoints->items[endpoints->count] = (struct endpoint){.socket = socket, .is_tcp = is_tcp};
    return &endpoints->items[endpoints->count++];
}

/* Only a refused connection shows that a socket's daemon is dead. */
static bool clear_path(const td_address *address, td_error *error) {
    struct stat status;
    if (lstat(address->local.sun_path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return cannot_listen(address, "a file that is not a socket is in the way", error);
    int probe = socket(AF_UNIX, STREAM_SOCKET, 0);
    bool reached = probe >= 0 && connect(probe, (const struct sockaddr *)&address->local,
                                         sizeof address->local) == 0;
    int cause = reached || errno == EAGAIN ? EADDRINUSE : errno;
    if (probe >= 0)
        close(probe);
    if (cause == EADDRINUSE)
        return cannot_listen(address, "a running program listens there", error);
    if (cause != ECONNREFUSED)
        return cannot_listen(address, strerror(cause), error);
    return unlink(address->local.sun_path) == 0 || cannot_listen(address, strerror(errno), error);
}

/* Nobody can connect before `listen`, by when the file has its mode. */
static bool listen_unix(struct endpoints *endpoints, const td_address *address, td_error *error) {
    const char *path = address->local.sun_path;
    if (!clear_path(address, error))
        return false;
    int listening = socket(AF_UNIX, STREAM_SOCKET, 0);
    if (listening < 0)
        return cannot_listen(address, strerror(errno), error);
    struct endpoint *made = add(endpoints, listening, false, error);
    if (!made)
        return false;
    struct stat status;
    if (bind(listening, (const struct sockaddr *)&address->local, sizeof address->local) != 0 ||
        lstat(path, &status) != 0)
        return cannot_listen(address, strerror(errno), error);
    memcpy(made->path, path, sizeof address->local.sun_path);
    made->device = status.st_dev;
    made->file = status.st_ino;
    return (chmod(path, endpoints->socket_mode) == 0 && listen(listening, SOMAXCONN) == 0) ||
           cannot_listen(address, strerror(errno), error);
}

/* Its holder removes a lock file, so a lock counts only if the file is still at its path. */
static bool has_locked(int lock, const char *path) {
    struct stat held, present;
    return flock(lock, LOCK_EX | LOCK_NB) == 0 && fstat(lock, &held) == 0 &&
           lstat(path, &present) == 0 && held.st_ino == present.st_ino;
}

/* Between `bind` and `listen` a socket looks dead, and two daemons may both find an old one dead.
 * So a lock file beside it lets only one of them try at a time. */
static bool open_unix(struct endpoints *endpoints, const td_address *address, td_error *error) {
    char path[sizeof address->local.sun_path + sizeof LOCK_SUFFIX];
    snprintf(path, sizeof path, "%s" LOCK_SUFFIX, address->local.sun_path);
    int lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (lock < 0)
        return cannot_listen(address, strerror(errno), error);
    bool locked = has_locked(lock, path);
    bool opened = locked ? listen_unix(endpoints, address, error)
                         : cannot_listen(address, "another daemon is starting there", error);
    if (locked)
        unlink(path);
    close(lock);
    return opened;
}

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    const struct in6_addr *host = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return address->sa_family == AF_INET6 &&
           (IN6_IS_ADDR_LOOPBACK(host) ||
            (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET));
}

static bool may_listen(const struct endpoints *endpoints, const struct sockaddr *address,
                       const char *name, td_error *error) {
    return !endpoints->loopback_only || is_loopback(address) ||
           td_fail(error, TD_SYSTEM, "%s is not loopback, so it needs a token: give --token-file",
                   name);
}

/* -1 on failure, with errno. */
static int listen_tcp(const struct addrinfo *found) {
    int listening = socket(found->ai_family, STREAM_SOCKET, 0), yes = true;
    if (listening < 0)
        return -1;
    setsockopt(listening, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (found->ai_family == AF_INET6)
        setsockopt(listening, IPPROTO_IPV6, IPV6_V6ONLY, &yes, sizeof yes);
    if (bind(listening, found->ai_addr, found->ai_addrlen) == 0 &&
        listen(listening, SOMAXCONN) == 0)
        return listening;
    int cause = errno;
    close(listening);
    errno = cause;
    return -1;
}

static bool is_repeat(const struct addrinfo *all, const struct addrinfo *found) {
    while (all->ai_addrlen != found->ai_addrlen ||
           memcmp(all->ai_addr, found->ai_addr, found->ai_addrlen) != 0)
        all = all->ai_next;
    return all != found;
}

/* A name such as localhost may have an address of a family that this machine lacks. */
static bool open_each(struct endpoints *endpoints, const td_address *address,
                      const struct addrinfo *all, td_error *error) {
    size_t before = endpoints->count;
    for (const struct addrinfo *found = all; found; found = found->ai_next) {
        if (!may_listen(endpoints, found->ai_addr, address->text, error))
            return false;
        if (is_repeat(all, found))
            continue;
        int listening = listen_tcp(found);
        if (listening < 0 && errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)
            return cannot_listen(address, strerror(errno), error);
        if (listening >= 0 && !add(endpoints, listening, true, error))
            return false;
    }
    return endpoints->count > before || cannot_listen(address, strerror(EADDRNOTAVAIL), error);
}

bool endpoints_open(struct endpoints *endpoints, const td_address *address, td_error *error) {
    if (!address->is_tcp)
        return open_unix(endpoints, address, error);
    struct addrinfo *all;
    if (!td_address_resolve(address, &all, error))
        return false;
    bool opened = open_each(endpoints, address, all, error);
    freeaddrinfo(all);
    return opened;
}

bool endpoints_inherit(struct endpoints *endpoints, td_error *error) {
    int count = sd_listen_fds(true);
    if (count < 0)
        return td_fail(error, TD_SYSTEM, "cannot take the passed sockets: %s", strerror(-count));
    for (int passed = SD_LISTEN_FDS_START; passed < SD_LISTEN_FDS_START + count; passed++) {
        struct sockaddr_storage address = {0};
        socklen_t length = sizeof address;
        if (sd_is_socket(passed, AF_UNSPEC, SOCK_STREAM, true) <= 0 ||
            getsockname(passed, (struct sockaddr *)&address, &length) != 0)
            return td_fail(error, TD_SYSTEM,
                           "the passed descriptor %d is not a listening stream socket", passed);
        bool is_tcp = address.ss_family != AF_UNIX;
        if ((is_tcp &&
             !may_listen(endpoints, (struct sockaddr *)&address, "a passed socket", error)) ||
            !add(endpoints, passed, is_tcp, error))
            return false;
        log_event(LOG_INFO, "listening on a passed %s socket", is_tcp ? "TCP" : "Unix");
    }
    return true;
}

void endpoints_close(struct endpoints *endpoints) {
    for (const struct endpoint *each = endpoints->items; each < endpoints->items + endpoints->count;
         each++) {
        struct stat status;
        if (each->path[0] && lstat(each->path, &status) == 0 && status.st_dev == each->device &&
            status.st_ino == each->file)
            unlink(each->path);
        close(each->socket);
    }
    endpoints->count = 0;
}
