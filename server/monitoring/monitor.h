/* HTTP for those who watch the daemon: /metrics, /healthz and /readyz.
 *
 * libmicrohttpd runs on the loop thread without blocking. So the figures need no lock, a slow
 * scraper delays nobody, and a healthy answer shows that the loop itself is turning. When there
 * are too many connections the oldest is closed, so slow ones cannot shut out a health probe. */
#pragma once

#include "server/requests/service.h"
#include "server/sockets/listener.h"

enum { MAX_SCRAPERS = 256 };

struct monitor {
    const struct service *service;
    struct listener listener;
    struct MHD_Daemon *http;
    struct MHD_Connection *scrapers[MAX_SCRAPERS]; /* oldest first */
    size_t scraper_count;
    uv_poll_t poll;
    uv_timer_t timer;
};

/* On a zeroed monitor. Whether or not it fails, monitor_stop follows. */
bool monitor_start(struct monitor *monitor, const struct service *service, td_error *error);

/* The monitor's memory must last until the loop has closed its handles. */
void monitor_stop(struct monitor *monitor);
