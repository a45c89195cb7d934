/* What all sessions share. It has no socket, and belongs to the loop thread. */
#pragma once

#include "server/base/settings.h"
#include "server/jobs/replay.h"
#include "server/memory/regions.h"
#include "server/memory/store.h"
#include "server/requests/counters.h"
#include "server/threads/pool.h"
#include "server/wire/input.h"

#include <msgpack.h>
#include <uv.h>

struct service {
    struct thread_pool pool;
    const struct settings *settings;
    uv_loop_t *loop;
    struct budget budget;
    struct store store;
    region_totals regions;
    struct counters counters;
    struct scope common_scope; /* each session adds its names and regions */
    replays replays;
    size_t max_unsent; /* on one connection */
    bool draining;
    list due;          /* sessions that have something to do or to send */
    msgpack_zone zone; /* the objects of the one message that is being handled */
    char landing[LANDING_BYTES];
};

/* The settings and the loop outlive it. */
struct service *service_new(const struct settings *settings, uv_loop_t *loop, td_error *error);

/* After all its sessions, and once the loop has finished closing handles. */
void service_free(struct service *service);
