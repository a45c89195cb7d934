#include "server/plans/cache.h"

#include "server/base/hash.h"
#include "server/base/units.h"

#include <stdlib.h>
#include <string.h>

#define PLAIN_PLAN_BYTES (4 * MIB)
#define MODEL_PLAN_BYTES (32 * MIB)

enum {
    LEAST_MODEL_PLANS = 8, /* so many are kept whatever their size, while the budget has room */
    MAX_PENDING = 4096,
};

static bool has_models(const struct cached_plan *cached) {
    return cached->key.program->model_count > 0;
}

static struct plan_group *group_of(const struct cached_plan *cached) {
    return has_models(cached) ? &cached->cache->with_models : &cached->cache->plain;
}

static uint64_t hash_of(const plan_key *key) {
    uint64_t hash = key->program->hash;
    for (size_t i = 0; i < key->program->operand_count; i++) {
        const td_tensor *tensor = &key->tensors[i];
        uint64_t word = tensor->dtype;
        for (int axis = 0; axis < tensor->rank; axis++)
            word = word * 1021 + (uint64_t)tensor->shape[axis];
        hash = hash_add(hash, word);
    }
    for (size_t i = 0; i < key->program->model_count; i++)
        hash = hash_add(hash, (uintptr_t)key->models[i]);
    return hash;
}

bool cached_plan_fits(const struct cached_plan *cached, const plan_key *key) {
    const plan_key *own = &cached->key;
    if (own->program != key->program &&
        td_text_compare(own->program->signature, key->program->signature) != 0)
        return false;
    for (size_t i = 0; i < key->program->operand_count; i++) {
        if (own->tensors[i].dtype != key->tensors[i].dtype ||
            !td_same_shape(&own->tensors[i], &key->tensors[i]))
            return false;
    }
    for (size_t i = 0; i < key->program->model_count; i++) {
        if (own->models[i] != key->models[i])
            return false;
    }
    return true;
}

/* The copy of the key follows the entry. */
static struct cached_plan *entry_new(struct plan_cache *cache, const plan_key *key, uint64_t hash) {
    size_t tensor_bytes = key->program->operand_count * sizeof(td_tensor);
    size_t model_count = key->program->model_count;
    size_t bytes =
        sizeof(struct cached_plan) + tensor_bytes + model_count * sizeof(struct loaded_model *);
    struct cached_plan *cached = malloc(bytes);
    if (!cached)
        return NULL;
    struct loaded_model **models = mempcpy(cached + 1, key->tensors, tensor_bytes);
    size_t model_bytes = 0;
    for (size_t i = 0; i < model_count; i++) {
        models[i] = loaded_model_retain(key->models[i]);
        model_bytes = MAX(model_bytes, models[i]->heap.bytes);
    }
    *cached = (struct cached_plan){
        .key = {program_retain(key->program), (td_tensor *)(cached + 1), models},
        .bytes = bytes + key->program->arena.bytes,
        .cache = cache,
        .references = 1,
        .hash = hash,
    };
    event_init(&cached->ready);
    list_init(&cached->bucket_link);
    list_init(&cached->age_link);
    heap_init(&cached->heap, cache->registry->budget, model_bytes);
    return cached;
}

static void free_if_unused(struct cached_plan *cached) {
    if (cached->references > 0 || !list_is_empty(&cached->bucket_link))
        return;
    cached_plan_release(cached->batch_plan);
    plan_destroy(cached->plan);
    heap_destroy(&cached->heap);
    for (size_t i = 0; i < cached->key.program->model_count; i++)
        loaded_model_release(cached->key.models[i]);
    program_release(cached->key.program);
    free(cached);
}

void cached_plan_release(struct cached_plan *cached) {
    if (!cached)
        return;
    cached->references--;
    free_if_unused(cached);
}

static void insert(struct cached_plan *cached) {
    struct plan_group *group = group_of(cached);
    list_append(&cached->cache->buckets[cached->hash % PLAN_BUCKETS], &cached->bucket_link);
    list_append(&group->plans, &cached->age_link);
    group->count++;
    group->bytes += cached->bytes;
}

/* Whoever holds it may go on using it. */
static void evict(struct cached_plan *cached) {
    struct plan_group *group = group_of(cached);
    list_remove(&cached->bucket_link);
    list_remove(&cached->age_link);
    group->count--;
    group->bytes -= cached->bytes;
    free_if_unused(cached);
}

/* Freeing one plan may free another, but only one that has left the cache, so the list holds. */
static void trim(struct plan_group *group, size_t most_bytes, size_t least_count) {
    LIST_EACH (link, &group->plans) {
        if (group->bytes <= most_bytes || group->count <= least_count)
            break;
        evict(CONTAINER_OF(link, struct cached_plan, age_link));
    }
}

static void run_planning(uv_work_t *work) {
    struct cached_plan *cached = CONTAINER_OF(work, struct cached_plan, planning);
    cached->made = build_plan(&cached->key, &cached->heap.allocator, cached->cache->registry->isa,
                              &cached->error);
    if (!cached->made)
        heap_explain(&cached->heap, "the plan for these shapes", &cached->error);
}

/* A failure leaves the cache: it may be for lack of memory, and those who wait for it hold it. */
static void after_planning(uv_work_t *work, int status) {
    (void)status;
    struct cached_plan *cached = CONTAINER_OF(work, struct cached_plan, planning);
    struct plan_cache *cache = cached->cache;
    bool is_cached = !list_is_empty(&cached->bucket_link);
    if (is_cached)
        evict(cached);
    cache->pending_count--;
    cached->is_pending = false;
    cached->plan = cached->made;
    cached->bytes += cached->heap.bytes;
    for (size_t i = 0; cached->plan && i < cached->plan->step_count; i++)
        cached->flops += cached->plan->summaries[i].flops;
    if (is_cached && cached->plan)
        insert(cached);
    trim(&cache->with_models, MODEL_PLAN_BYTES, LEAST_MODEL_PLANS);
    event_signal(&cached->ready);
    cached_plan_release(cached);
}

static void start_planning(struct cached_plan *cached) {
    bool is_findable = true;
    for (size_t i = 0; i < cached->key.program->model_count; i++)
        is_findable &= cached->key.models[i]->is_named;
    if (is_findable)
        insert(cached);
    cached->is_pending = true;
    cached->cache->pending_count++;
    background_start(cached->cache->registry->loop, &cached_plan_retain(cached)->planning,
                     run_planning, after_planning);
}

static bool plan_at_once(struct cached_plan *cached, td_error *error) {
    struct plan_cache *cache = cached->cache;
    if (!(cached->plan = build_plan(&cached->key, &heap_allocator, cache->registry->isa, error)))
        return false;
    cached->bytes += cached->plan->memory.bytes;
    if (cached->bytes <= PLAIN_PLAN_BYTES / 2) {
        insert(cached);
        trim(&cache->plain, PLAIN_PLAN_BYTES, 0);
    }
    return true;
}

struct cached_plan *plan_cache_get(struct plan_cache *cache, const plan_key *key, td_error *error) {
    uint64_t hash = hash_of(key);
    LIST_EACH (link, &cache->buckets[hash % PLAN_BUCKETS]) {
        struct cached_plan *cached = CONTAINER_OF(link, struct cached_plan, bucket_link);
        if (cached->hash == hash && cached_plan_fits(cached, key)) {
            list_append(&group_of(cached)->plans, &cached->age_link);
            return cached_plan_retain(cached);
        }
    }
    if (key->program->model_count > 0 && cache->pending_count == MAX_PENDING) {
        td_error_set(error, TD_OVERLOADED, "%d new shapes are waiting to be planned", MAX_PENDING);
        return NULL;
    }
    struct cached_plan *cached = entry_new(cache, key, hash);
    if (!cached) {
        td_error_set(error, TD_OVERLOADED, "no memory to plan the request");
    } else if (has_models(cached)) {
        start_planning(cached);
    } else if (!plan_at_once(cached, error)) {
        cached_plan_release(cached);
        return NULL;
    }
    return cached;
}

bool plan_cache_reclaim(struct plan_cache *cache) {
    LIST_EACH (link, &cache->with_models.plans) {
        struct cached_plan *cached = CONTAINER_OF(link, struct cached_plan, age_link);
        if (cached->references == 0) {
            evict(cached);
            return true;
        }
    }
    return false;
}

static void forget_model(void *context, const struct loaded_model *loaded) {
    struct plan_cache *cache = context;
    LIST_EACH (link, &cache->with_models.plans) {
        struct cached_plan *cached = CONTAINER_OF(link, struct cached_plan, age_link);
        bool uses_it = false;
        for (size_t i = 0; i < cached->key.program->model_count; i++)
            uses_it |= cached->key.models[i] == loaded;
        if (uses_it)
            evict(cached);
    }
}

void plan_cache_init(struct plan_cache *cache, struct registry *registry) {
    *cache = (struct plan_cache){.registry = registry};
    for (size_t i = 0; i < PLAN_BUCKETS; i++)
        list_init(&cache->buckets[i]);
    list_init(&cache->plain.plans);
    list_init(&cache->with_models.plans);
    registry->on_retire = forget_model;
    registry->retire_context = cache;
}

void plan_cache_destroy(struct plan_cache *cache) {
    trim(&cache->plain, 0, 0);
    trim(&cache->with_models, 0, 0);
}
