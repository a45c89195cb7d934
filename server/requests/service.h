/* What all sessions share. It has no socket, and belongs to the loop thread. */
#pragma once

#include "server/base/settings.h"
#include "server/jobs/scheduler.h"
#include "server/plans/recent.h"
#include "server/requests/counters.h"

struct service {
    struct thread_pool pool;
    const struct settings *settings;
    uv_loop_t *loop;
    struct budget budget;
    struct store store;
    region_totals regions;
    struct registry registry;
    struct plan_cache plans;
    struct recent_requests recent;
    struct scheduler scheduler;
    struct counters counters;
    struct job_context common_context; /* each session adds its names and regions */
    size_t max_unsent;                 /* on one connection */
    bool ready, draining;
    uint64_t now_ns; /* the last reading of the clock by a job that ended */

    /* The last request, if it was brief and may run again as it is; see session_repeat. */
    const struct recent_request *last_request;
    struct job *last_job;

    list loads; /* that clients have under way */
    size_t load_count;
    struct event load_ended;

    list due;          /* sessions that have something to do or to send */
    msgpack_zone zone; /* the objects of the one message that is being handled */
    char landing[LANDING_BYTES];
};

/* The settings and the loop outlive it. It has counters for that many methods. */
struct service *service_new(const struct settings *settings, uv_loop_t *loop, size_t methods,
                            td_error *error);

/* Says how other threads wake the loop when they have something for it. */
void service_set_waker(struct service *service, void (*wake_loop)(void *), void *context);

/* After all its sessions, and once the loop has finished its background work and closed handles. */
void service_free(struct service *service);
