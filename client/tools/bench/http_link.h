/* An HTTP/1.1 connection for the load. It may have several requests in flight, and their replies
 * come in order. A reply must have a Content-Length, as the daemon's have. */
#pragma once

#include "client/tools/program.h"
#include "proto/address.h"

struct http_target {
    td_address address;
    const char *headers; /* that every request has, each with its line end */
    int64_t timeout_ns;
};

/* From --connect http://HOST[:PORT], and the token of --token-file or the environment. */
bool http_target_init(struct http_target *target, const struct command_line *line, td_error *error);

struct http_reply {
    void *context;
    td_error error; /* TD_OK for the status 200 */
    td_text body;   /* it lasts until the next call on the link */
};

struct http_link;

/* It connects before it returns. NULL on failure. */
struct http_link *http_link_open(const struct http_target *target, int depth, td_error *error);

/* Queues a whole request, whose bytes last until its reply. Fewer than `depth` are in flight. */
void http_link_send(struct http_link *link, td_text request, void *context);

/* Writes and reads what it can without blocking. */
void http_link_progress(struct http_link *link, short events);

/* False if no reply is complete. Once the connection is lost, each request ends with an error. */
bool http_link_take(struct http_link *link, struct http_reply *reply);

td_watch http_link_watch(const struct http_link *link);

/* Takes NULL too. */
void http_link_close(struct http_link *link);

/* Sends one request on a connection of its own. The body is in the arena, and terminated. */
bool http_ask(const struct http_target *target, td_text request, td_text *body, td_error *error);
