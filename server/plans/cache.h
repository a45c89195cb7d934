/* The plan cache: one for operator calls, pipelines and models, wherever their tensors lie.
 *
 * A plan without a model is made at once. A few MiB of those are kept outside the budget, and a job
 * pays for its plan while it runs. A plan with a model is made as planning.h says, and lies within
 * the budget, which reclaims it when it is idle. For the loop thread only. */
#pragma once

#include "server/base/event.h"
#include "server/plans/build.h"

enum { PLAN_BUCKETS = 1024 };

struct cached_plan {
    plan_key key;      /* it holds the program and the models */
    struct plan *plan; /* NULL while it is pending, and if it has failed */
    bool is_pending;
    struct event ready;
    size_t bytes;
    /* For merging its requests: the last plan that was started for a batch of them, and whether
     * such a plan has shown that they fit in none. */
    struct cached_plan *batch_plan;
    bool never_merges;

    struct plan_cache *cache;
    size_t references;     /* but for the cache's own */
    size_t template_users; /* these keep the entry, but not its plan */
    uint64_t hash;
    list bucket_link, age_link; /* in no list once it has left the cache */
    struct plan_group *group;   /* that it is in, or will be */
    size_t charged;             /* for this entry and its program */

    /* The rest is planning.c's. */
    struct heap heap;
    struct model_template *template; /* may be NULL */
    struct cached_plan *base;        /* whose template made this plan, which shares its constants */
    list template_link, queue_link;  /* in the model's lists */
    bool template_is_busy, has_thread, is_reshaped;
    atomic_bool stopped;
    uv_work_t work;
    void (*done)(struct cached_plan *cached);
    struct plan *made; /* the background thread's result */
    td_error error;    /* if it has failed */
};

/* The plans of one kind. */
struct plan_group {
    list plans; /* least recently used first */
    size_t count, bytes;
};

struct plan_cache {
    struct registry *registry;
    list buckets[PLAN_BUCKETS];
    struct plan_group plain, with_models;
    struct plan_group used_once; /* reshaped plans, until their lengths come back */
    size_t pending_count;
};

void plan_cache_init(struct plan_cache *cache, struct registry *registry);

/* Once the loop has ended, and nothing else holds a plan. */
void plan_cache_destroy(struct plan_cache *cache);

/* For when the loop stops turning: no planning goes on that nothing awaits any more. */
void plan_cache_stop(struct plan_cache *cache);

/* Finds a plan, or makes it, or starts to: the result may be pending. It comes with a reference.
 * NULL on failure. */
struct cached_plan *plan_cache_get(struct plan_cache *cache, const plan_key *key, td_error *error);

/* Whether it is the plan for this key. */
bool cached_plan_fits(const struct cached_plan *cached, const plan_key *key);

static inline struct cached_plan *cached_plan_retain(struct cached_plan *cached) {
    cached->references++;
    return cached;
}

/* A pending plan stops when the last who awaits it lets go. Takes NULL too. */
void cached_plan_release(struct cached_plan *cached);

/* Ends one use of its template. Takes NULL too. */
void cached_plan_release_template(struct cached_plan *cached);

/* Frees the least recently used idle plan that is within the budget. False if there is none. */
bool plan_cache_reclaim(struct plan_cache *cache);
