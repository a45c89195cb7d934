/* What all sessions share. It has no socket, and belongs to the loop thread. */
#pragma once

#include "server/base/settings.h"
#include "server/jobs/replay.h"
#include "server/memory/regions.h"
#include "server/memory/store.h"
#include "server/requests/tally.h"
#include "server/team/team.h"
#include "server/wire/input.h"

#include <msgpack.h>
#include <uv.h>

typedef struct {
    team crew;
    const settings *settings;
    uv_loop_t *loop;
    budget memory;
    store store;
    region_totals regions;
    tally tally;
    scope common_scope; /* each session adds its names and regions */
    replays replays;
    size_t max_unsent; /* on one connection */
    bool draining;
    list due;          /* sessions that have something to do or to send */
    msgpack_zone zone; /* the objects of the one message that is being handled */
    char landing[LANDING_BYTES];
} service;

/* The settings and the loop outlive it. */
service *service_new(const settings *chosen, uv_loop_t *loop, td_error *error);

/* After all its sessions, and once the loop has finished closing handles. */
void service_free(service *shared);
