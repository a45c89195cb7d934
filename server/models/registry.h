/* The loaded models, by name.
 *
 * A model is counted: its name holds it, and so does each plan and each job that uses it. So one
 * that is replaced or unloaded lasts until its requests have finished. For the loop thread only,
 * but for loaded_model_new. */
#pragma once

#include "graph/onnx/model.h"
#include "proto/model_files.h"
#include "server/base/background.h"
#include "server/base/event.h"
#include "server/base/histogram.h"
#include "server/memory/heap.h"
#include "server/memory/store.h"

/* For metrics. They last as long as the registry, whatever becomes of the models. */
struct model_counters {
    list link;
    uint64_t requests, errors;
    struct histogram batch_sizes;
    struct timings timings;
    char name[MAX_NAME_BYTES + 1]; /* empty for all the models that clients load */
};

typedef struct {
    td_text name;
    uint64_t max_batch;
    bool evictable;
    bool from_folder;      /* the operator's own: clients can neither replace nor unload it */
    size_t held_elsewhere; /* what the file's bytes take of the budget during the load */
    int precision;         /* 32, 16 or 8 */
    td_text source;        /* where its loader says that it came from; may be empty */
} model_settings;

struct loaded_model {
    model_settings settings;
    struct model *model;
    struct model_counters *counters;
    td_model_files files; /* that it was read from, if it comes from the folder */
    uint64_t hash;        /* XXH64 of its file, followed by its external data */
    time_t loaded_at;
    struct heap heap;

    struct registry *registry;
    size_t references;
    bool is_named;
    struct name_entry entry; /* these two are in the registry, while it is named */
    list link;
    uint64_t used_ms;              /* by the loop's clock */
    list pending_plans, templates; /* see server/plans/planning.h */
    uv_work_t freeing;
    char name[MAX_NAME_BYTES + 1], source[MAX_NAME_BYTES + 1];
};

struct registry {
    uv_loop_t *loop;
    struct budget *budget;
    isa isa;
    /* Is told when a model loses its name, so that its plans can go. */
    void (*on_retire)(void *context, const struct loaded_model *loaded);
    void *retire_context;

    struct name_table names;
    list models; /* least recently used first */
    size_t evictable_count;
    size_t failed_files;  /* of --models, in the last reading */
    size_t freeing_count; /* models whose memory a background thread is giving back */
    struct event freed;
    struct model_counters of_clients;
    list counters; /* that, and those of the folder's models */
};

void registry_init(struct registry *registry, uv_loop_t *loop, struct budget *budget, isa set);

/* Once the loop has ended, and nothing else holds a model. */
void registry_destroy(struct registry *registry);

/* Reads a model, which takes long, so it is for a background thread. It comes with one reference,
 * and nobody can find it yet. NULL on failure. */
struct loaded_model *loaded_model_new(struct registry *registry, const model_settings *settings,
                                      const model_source *source, td_error *error);

struct loaded_model *loaded_model_retain(struct loaded_model *loaded);

/* The last release frees it on a background thread. Takes NULL too. */
void loaded_model_release(struct loaded_model *loaded);

/* Fails with not_found. `error` may be NULL. Taking memory of the budget may evict a model that the
 * caller has not retained. */
struct loaded_model *registry_find(struct registry *registry, td_text name, td_error *error);

/* Fails if the model under this name is not a client's to replace or unload. */
bool registry_check_access(struct registry *registry, td_text name, td_error *error);

/* Gives a model its name, in place of any other. The caller keeps its own reference. */
bool registry_publish(struct registry *registry, struct loaded_model *loaded, td_error *error);

void registry_remove(struct registry *registry, struct loaded_model *loaded);

static inline bool registry_is_all_evictable(const struct registry *registry) {
    return registry->evictable_count == registry->names.count;
}

/* Frees the least recently used evictable model that nothing holds, if all such models together
 * have `missing` bytes. */
bool registry_evict(struct registry *registry, size_t missing);

/* Unloads the evictable models that nobody has used for ten minutes. */
void registry_expire(struct registry *registry);

/* The model whose name follows that of `previous` in order, or NULL. The first follows NULL. */
struct loaded_model *registry_next(const struct registry *registry,
                                   const struct loaded_model *previous);
