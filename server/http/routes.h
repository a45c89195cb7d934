/* What an HTTP request's first line and headers lead to, and who is let in. */
#pragma once

#include "server/http/exchange.h"

#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

/* A header that is absent is NULL. */
struct http_head {
    const char *method, *path; /* the path is still percent-encoded */
    const char *host, *origin, *authorization;
    const char *content_length, *content_encoding, *json_length;
    bool is_tcp;
};

/* Answers the request, or begins its inference. Returns whether the client has shown that it may
 * use the daemon. For a status of 405, `allowed` gets the method that the path takes. */
bool route_request(struct exchange *exchange, const struct http_head *head, const char **allowed);
