/* HTTP for those who watch the daemon: /metrics, /healthz and /readyz.
 *
 * libmicrohttpd runs on the loop thread without blocking. So the figures need no lock, a slow
 * scraper delays nobody, and a healthy answer shows that the loop itself is turning. When there
 * are too many connections the oldest is closed, so slow ones cannot shut out a health probe. */
#pragma once

#include "server/requests/service.h"
#include "server/sockets/http_server.h"

enum { MAX_SCRAPERS = 256 };

struct monitor {
    const struct service *service;
    struct http_server server;
    struct MHD_Connection *scrapers[MAX_SCRAPERS]; /* oldest first */
    size_t scraper_count;
};

/* On a zeroed monitor. Whether or not it fails, http_server_stop follows. */
bool monitor_start(struct monitor *monitor, const struct service *service, td_error *error);
