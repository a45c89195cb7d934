/* HTTP for those who watch the daemon: /metrics, /healthz and /readyz.
 *
 * libmicrohttpd runs on the loop thread without blocking. So the figures need no lock, a slow
 * scraper delays nobody, and a healthy answer shows that the loop itself is turning. */
#pragma once

#include "server/requests/service.h"
#include "server/sockets/listener.h"

typedef struct {
    const service *service;
    listener door;
    struct MHD_Daemon *http;
    uv_poll_t poll;
    uv_timer_t timer;
} monitor;

/* On a zeroed monitor. Whether or not it fails, monitor_stop follows. */
bool monitor_start(monitor *watcher, const service *shared, td_error *error);

/* The monitor's memory must last until the loop has closed its handles. */
void monitor_stop(monitor *watcher);
