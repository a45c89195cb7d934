/* What all sessions share. It has no socket, and belongs to the loop thread. */
#pragma once

#include "server/base/settings.h"
#include "server/jobs/scheduler.h"

struct method_counters {
    uint64_t requests;
    uint64_t errors[TD_CODE_END];
};

/* For `stats` and for metrics. */
struct counters {
    struct method_counters *methods; /* by method_id */
    uint64_t requests, errors;
    uint64_t received_bytes, sent_bytes;
    uint64_t accepted, fatal[TD_CODE_END], stalled; /* connections */
    size_t connections, in_flight;
    struct timings timings;
};

struct service {
    struct thread_pool pool;
    const struct settings *settings;
    uv_loop_t *loop;
    struct budget budget;
    struct store store;
    region_totals regions;
    struct registry registry;
    struct plan_cache plans;
    struct scheduler scheduler;
    struct counters counters;
    struct job_context common_context; /* each session adds its names and regions */
    size_t max_unsent;                 /* on one connection */
    bool ready, draining;
    bool must_stop; /* a client has asked for a drain */

    list loads; /* that clients have under way */
    size_t load_count;
    struct event load_ended;

    list due; /* sessions of MessagePack-RPC that have something to do or to send */
};

/* The settings and the loop outlive it. It has counters for that many methods. */
struct service *service_new(const struct settings *settings, uv_loop_t *loop, size_t methods,
                            td_error *error);

/* After all its sessions, and once the loop has finished its background work and closed handles. */
void service_free(struct service *service);
