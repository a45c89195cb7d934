#include "client/tools/bench/http_link.h"

#include "client/lib/clock.h"
#include "client/lib/dialer.h"
#include "client/tools/arena.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { READ_BYTES = 64 << 10, LONGEST_HEAD_BYTES = 16 << 10 };

struct queued {
    td_text unsent;
    void *context;
};

struct http_link {
    int socket;
    int64_t timeout_ns, heard_ns;
    td_error failure; /* of the connection */

    struct queued *queue;             /* a ring */
    size_t depth, taken, sent, added; /* these three count requests */

    char *input;
    size_t start, end, capacity;
};

static bool read_token(const struct command_line *line, const char **header, td_error *error) {
    char *token;
    if (!td_find_token(&(td_settings){.token_file = line->token_file}, &token, error))
        return false;
    *header = token ? arena_print("Authorization: Bearer %s\r\n", token) : "";
    bool is_one_line = !token || !strpbrk(token, "\r\n");
    free(token);
    return is_one_line || td_fail(error, TD_INVALID_ARGUMENT, "TENSORD_TOKEN has several lines");
}

bool http_target_init(struct http_target *target, const struct command_line *line,
                      td_error *error) {
    const char *rest = line->address + strlen(HTTP_SCHEME), *authorization;
    size_t length = strcspn(rest, "/");
    const char *host = arena_print("%.*s", (int)length, rest), *colon = strrchr(host, ':');
    bool has_port = colon && !strchr(colon, ']');
    if ((rest[length] && rest[length + 1]) || strpbrk(host, " \r\n") ||
        !td_address_parse(arena_print("tcp:%s%s", host, has_port ? "" : ":80"), &target->address,
                          error))
        return td_fail(error, TD_INVALID_ARGUMENT, "expected http://HOST:PORT, got %s",
                       td_quote(td_text_of(line->address)).string);
    if (!read_token(line, &authorization, error))
        return false;
    target->headers = arena_print("Host: %s\r\n%s", host, authorization);
    target->timeout_ns = (int64_t)(MIN(line->timeout_seconds + 1, 1e6) * NS_PER_SECOND);
    return true;
}

/* -1 on failure. */
static int connect_to(const struct http_target *target, td_error *error) {
    struct addrinfo *all;
    if (!td_address_resolve(&target->address, &all, error))
        return -1;
    struct timeval patience = {target->timeout_ns / NS_PER_SECOND};
    int connected = -1;
    for (const struct addrinfo *next = all; next && connected < 0; next = next->ai_next) {
        connected = socket(next->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        setsockopt(connected, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        setsockopt(connected, IPPROTO_TCP, TCP_NODELAY, &(int){true}, sizeof(int));
        if (connected >= 0 && connect(connected, next->ai_addr, next->ai_addrlen) == 0)
            break;
        td_error_set(error, TD_DISCONNECTED, "cannot connect to %s: %s", target->address.text,
                     strerror(errno));
        if (connected >= 0)
            close(connected);
        connected = -1;
    }
    freeaddrinfo(all);
    return connected;
}

struct http_link *http_link_open(const struct http_target *target, int depth, td_error *error) {
    int socket = connect_to(target, error);
    if (socket < 0)
        return NULL;
    struct http_link *link = arena_allocate(1, sizeof *link);
    *link = (struct http_link){socket, target->timeout_ns,
                               .queue = arena_allocate((size_t)depth, sizeof *link->queue),
                               (size_t)depth};
    return link;
}

void http_link_close(struct http_link *link) {
    if (link && link->socket >= 0)
        close(link->socket);
    if (link)
        free(link->input);
}

static void fail(struct http_link *link, td_code code, const char *cause) {
    if (link->socket < 0)
        return;
    td_error_set(&link->failure, code, "%s", cause);
    close(link->socket);
    link->socket = -1;
}

void http_link_send(struct http_link *link, td_text request, void *context) {
    if (link->taken == link->added)
        link->heard_ns = now_ns();
    link->queue[link->added++ % link->depth] = (struct queued){request, context};
}

/* A failed write shows in the next read, which may yet bring a reply that says why. */
static void write_some(struct http_link *link) {
    for (; link->sent < link->added; link->sent++) {
        td_text *unsent = &link->queue[link->sent % link->depth].unsent;
        ssize_t written =
            send(link->socket, unsent->bytes, unsent->length, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (written <= 0)
            return;
        *unsent = (td_text){unsent->bytes + written, unsent->length - (size_t)written};
        if (unsent->length > 0)
            return;
    }
}

static void read_some(struct http_link *link) {
    if (link->start > 0) {
        memmove(link->input, link->input + link->start, link->end -= link->start);
        link->start = 0;
    }
    if (link->capacity - link->end < READ_BYTES) {
        char *grown = realloc(link->input, 2 * link->capacity + READ_BYTES);
        if (!grown) {
            fail(link, TD_NO_MEMORY, "no memory for a reply");
            return;
        }
        link->input = grown;
        link->capacity = 2 * link->capacity + READ_BYTES;
    }
    ssize_t got =
        recv(link->socket, link->input + link->end, link->capacity - link->end, MSG_DONTWAIT);
    if (got > 0) {
        link->end += (size_t)got;
        link->heard_ns = now_ns();
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
        fail(link, TD_DISCONNECTED,
             got == 0 ? "the server closed the connection" : strerror(errno));
    }
}

void http_link_progress(struct http_link *link, short events) {
    if (link->socket >= 0)
        write_some(link);
    if (link->socket >= 0 && events & ~POLLOUT)
        read_some(link);
    if (link->taken < link->added && now_ns() > link->heard_ns + link->timeout_ns)
        fail(link, TD_TIMED_OUT, "the server did not answer in time");
}

static td_code code_of(long status) {
    return status == 200                    ? TD_OK
           : status == 401 || status == 403 ? TD_UNAUTHENTICATED
           : status == 404                  ? TD_NOT_FOUND
           : status == 413                  ? TD_TOO_LARGE
           : status == 501                  ? TD_UNSUPPORTED
           : status == 503                  ? TD_OVERLOADED
           : status == 504                  ? TD_DEADLINE_EXCEEDED
                                            : TD_INVALID_ARGUMENT;
}

static bool parse_reply(struct http_link *link, struct http_reply *reply) {
    static const char version[] = "HTTP/1.1 ", length_key[] = "\r\nContent-Length:";
    size_t held = link->end - link->start;
    char *head = held ? link->input + link->start : NULL;
    char *head_end = head ? memmem(head, held, "\r\n\r\n", 4) : NULL;
    if (!head_end && held < LONGEST_HEAD_BYTES)
        return false;
    const char *length = NULL;
    if (head_end) {
        *head_end = '\0';
        length = strncmp(head, version, strlen(version)) == 0 ? strcasestr(head, length_key) : NULL;
        *head_end = '\r';
    }
    if (!length) {
        fail(link, TD_PROTOCOL, "the reply is not HTTP/1.1 with a Content-Length");
        return false;
    }
    reply->body = (td_text){head_end + 4, strtoull(length + strlen(length_key), NULL, 10)};
    size_t head_bytes = (size_t)(reply->body.bytes - head);
    if (reply->body.length > held - head_bytes)
        return false;
    link->start += head_bytes + reply->body.length;
    long status = strtol(head + strlen(version), NULL, 10);
    if ((reply->error.code = code_of(status)) != TD_OK)
        td_error_set(&reply->error, reply->error.code, "status %ld: %.*s", status,
                     (int)MIN(reply->body.length, sizeof reply->error.message), reply->body.bytes);
    return true;
}

bool http_link_take(struct http_link *link, struct http_reply *reply) {
    if (link->taken == link->added)
        return false;
    if (!parse_reply(link, reply)) {
        if (link->socket >= 0)
            return false;
        reply->error = link->failure;
    } else if (link->sent == link->taken) {
        fail(link, TD_DISCONNECTED, "the server answered before it had read a request");
    }
    reply->context = link->queue[link->taken++ % link->depth].context;
    return true;
}

td_watch http_link_watch(const struct http_link *link) {
    int64_t left_ms = MAX(0, link->heard_ns + link->timeout_ns - now_ns()) / NS_PER_MS + 1;
    return (td_watch){.descriptor = link->socket,
                      .events = link->sent < link->added ? POLLIN | POLLOUT : POLLIN,
                      .timeout_ms = link->taken < link->added ? (int)left_ms : -1};
}

bool http_ask(const struct http_target *target, td_text request, td_text *body, td_error *error) {
    struct http_link *link = http_link_open(target, 1, error);
    if (!link)
        return false;
    struct http_reply reply = {0};
    http_link_send(link, request, NULL);
    while (!http_link_take(link, &reply)) {
        td_watch watch = http_link_watch(link);
        struct pollfd ready = {watch.descriptor, watch.events};
        poll(&ready, 1, watch.timeout_ms);
        http_link_progress(link, ready.revents);
    }
    *error = reply.error;
    if (reply.error.code == TD_OK && reply.body.bytes)
        *body = (td_text){
            memcpy(arena_allocate(reply.body.length + 1, 1), reply.body.bytes, reply.body.length),
            reply.body.length};
    http_link_close(link);
    return reply.error.code == TD_OK;
}
