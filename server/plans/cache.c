#include "server/plans/cache.h"

#include "server/base/hash.h"
#include "server/base/units.h"
#include "server/plans/planning.h"

#include <stdlib.h>
#include <string.h>

#define PLAIN_PLAN_BYTES (4 * MIB)
#define MODEL_PLAN_BYTES (32 * MIB)

enum {
    LEAST_MODEL_PLANS = 8, /* so many are kept whatever their size, while the budget has room */
    USED_ONCE_PLANS = 8, /* a decoder never comes back to a length, and would push out all others */
    MAX_PENDING = 4096,
};

static bool has_models(const struct cached_plan *cached) {
    return cached->key.program->model_count > 0;
}

/* The bytes of an operand that are part of the key. */
static size_t setting_bytes(const plan_key *key, size_t operand) {
    return program_has_setting(key->program, operand) ? td_tensor_bytes(&key->tensors[operand]) : 0;
}

static uint64_t hash_of(const plan_key *key) {
    uint64_t hash = key->program->hash;
    for (size_t i = 0; i < key->program->operand_count; i++) {
        const td_tensor *tensor = &key->tensors[i];
        uint64_t word = tensor->dtype;
        for (int axis = 0; axis < tensor->rank; axis++)
            word = word * 1021 + (uint64_t)tensor->shape[axis];
        for (size_t at = 0, bytes = setting_bytes(key, i); at < bytes; at++)
            word = word * 1021 + ((const uint8_t *)tensor->data)[at];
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
        size_t bytes = setting_bytes(key, i);
        if (bytes > 0 && memcmp(own->tensors[i].data, key->tensors[i].data, bytes) != 0)
            return false;
    }
    for (size_t i = 0; i < key->program->model_count; i++) {
        if (own->models[i] != key->models[i])
            return false;
    }
    return true;
}

/* What the request's own message holds of the budget while it is planned. */
static size_t inline_bytes(const plan_key *key) {
    size_t bytes = 0;
    const td_tensor *tensor = key->tensors;
    for (const struct operand *operand = key->program->operands; operand;
         operand = operand->next, tensor++)
        bytes += operand->kind == TENSOR_INLINE ? td_tensor_bytes(tensor) : 0;
    return bytes;
}

static void copy_settings(plan_key *key) {
    char *next = (char *)(key->models + key->program->model_count);
    for (size_t i = 0; i < key->program->operand_count; i++) {
        size_t bytes = setting_bytes(key, i);
        key->tensors[i].data = bytes > 0 ? memcpy(next, key->tensors[i].data, bytes) : NULL;
        next += bytes;
    }
}

/* The copy of the key follows the entry. */
static struct cached_plan *entry_new(struct plan_cache *cache, const plan_key *key, uint64_t hash) {
    struct budget *budget = cache->registry->budget;
    size_t tensor_bytes = key->program->operand_count * sizeof(td_tensor);
    size_t model_count = key->program->model_count;
    size_t bytes =
        sizeof(struct cached_plan) + tensor_bytes + model_count * sizeof(struct loaded_model *);
    for (size_t i = 0; i < key->program->operand_count; i++)
        bytes += setting_bytes(key, i);
    const struct program *whole = key->program->whole;
    size_t program_bytes = key->program->arena.bytes + (whole ? whole->arena.bytes : 0);
    size_t charged = model_count > 0 ? bytes + program_bytes : 0;
    struct cached_plan *cached = malloc(bytes);
    if (!cached || (charged > 0 && !budget_charge(budget, charged))) {
        free(cached);
        return NULL;
    }
    struct loaded_model **models = mempcpy(cached + 1, key->tensors, tensor_bytes);
    for (size_t i = 0; i < model_count; i++)
        models[i] = loaded_model_retain(key->models[i]);
    *cached = (struct cached_plan){
        .key = {program_retain(key->program), (td_tensor *)(cached + 1), models, key->threads},
        .bytes = bytes + program_bytes,
        .cache = cache,
        .references = 1,
        .hash = hash,
        .group = model_count > 0 ? &cache->with_models : &cache->plain,
        .charged = charged,
    };
    copy_settings(&cached->key);
    event_init(&cached->ready);
    list_init(&cached->bucket_link);
    list_init(&cached->age_link);
    list_init(&cached->template_link);
    list_init(&cached->queue_link);
    heap_init(&cached->heap, budget, charged + inline_bytes(key));
    return cached;
}

/* The plan goes before the entry, so that a template in use does not hold on to its packings. */
static void free_if_unused(struct cached_plan *cached) {
    if (cached->references > 0 || !list_is_empty(&cached->bucket_link))
        return;
    struct cached_plan *batch_plan = cached->batch_plan;
    plan_destroy(cached->plan);
    cached->plan = NULL;
    cached->batch_plan = NULL;
    cached->template_users++;
    cached_plan_release(batch_plan);
    if (--cached->template_users > 0)
        return;
    planning_clear(cached);
    for (size_t i = 0; i < cached->key.program->model_count; i++)
        loaded_model_release(cached->key.models[i]);
    program_release(cached->key.program);
    budget_refund(cached->cache->registry->budget, cached->charged);
    free(cached);
}

void cached_plan_release_template(struct cached_plan *cached) {
    if (!cached)
        return;
    cached->template_users--;
    free_if_unused(cached);
}

static bool is_cached(const struct cached_plan *cached) {
    return !list_is_empty(&cached->bucket_link);
}

/* One for a model that has lost its name could not be found again. */
static void insert(struct cached_plan *cached) {
    for (size_t i = 0; i < cached->key.program->model_count; i++) {
        if (!cached->key.models[i]->is_named)
            return;
    }
    list_append(&cached->cache->buckets[cached->hash % PLAN_BUCKETS], &cached->bucket_link);
    list_append(&cached->group->plans, &cached->age_link);
    cached->group->count++;
    cached->group->bytes += cached->bytes;
}

/* Whoever holds it may go on using it. */
static void evict(struct cached_plan *cached) {
    list_remove(&cached->bucket_link);
    list_remove(&cached->age_link);
    cached->group->count--;
    cached->group->bytes -= cached->bytes;
    free_if_unused(cached);
}

static void abandon(struct cached_plan *cached) {
    if (is_cached(cached))
        evict(cached);
    planning_stop(cached);
}

void cached_plan_release(struct cached_plan *cached) {
    if (!cached)
        return;
    if (--cached->references == 1 && cached->is_pending)
        abandon(cached);
    else
        free_if_unused(cached);
}

/* Freeing one plan may free another, or end one that is pending, so this starts afresh each time.
 */
static void trim(struct plan_group *group, size_t most_bytes, size_t least_count) {
    while (group->bytes > most_bytes && group->count > least_count) {
        list *oldest = group->plans.next;
        group->plans.next = oldest->next; /* as evict does, where the analyser cannot see it */
        evict(CONTAINER_OF(oldest, struct cached_plan, age_link));
    }
}

static void touch(struct cached_plan *cached) {
    if (is_cached(cached))
        list_append(&cached->group->plans, &cached->age_link);
}

/* Counts the plan that has been made, and puts it into that group. */
static void admit(struct cached_plan *cached, struct plan_group *group, size_t plan_bytes) {
    struct plan_cache *cache = cached->cache;
    cached->bytes += plan_bytes;
    cached->group = group;
    insert(cached);
    if (cached->base)
        touch(cached->base);
    trim(&cache->with_models, MODEL_PLAN_BYTES, LEAST_MODEL_PLANS);
    trim(&cache->used_once, 0, USED_ONCE_PLANS);
}

/* A failure leaves the cache: it may be for lack of memory, and those who wait for it hold it. */
static void on_planned(struct cached_plan *cached) {
    if (is_cached(cached))
        evict(cached);
    if (cached->plan && !cached->stopped)
        admit(cached, cached->group, cached->heap.bytes);
    event_signal(&cached->ready);
}

static void plan_with_models(struct cached_plan *cached) {
    if (planning_reshape(cached)) {
        admit(cached, &cached->cache->used_once, cached->plan->memory.bytes);
        return;
    }
    insert(cached);
    planning_start(cached, on_planned);
}

static bool plan_at_once(struct cached_plan *cached, td_error *error) {
    struct plan_cache *cache = cached->cache;
    if (!(cached->plan = build_plan(&cached->key, &heap_allocator, cache->registry->isa,
                                    (planning_limits){0}, NULL, error)))
        return false;
    cached->bytes += cached->plan->memory.bytes;
    if (cached->bytes <= PLAIN_PLAN_BYTES / 2) {
        insert(cached);
        trim(&cache->plain, PLAIN_PLAN_BYTES, 0);
    }
    return true;
}

/* A use that follows the first at once, as after a dry run, does not show that lengths recur. */
static struct cached_plan *use_again(struct cached_plan *cached) {
    struct plan_group *once = &cached->cache->used_once;
    if (cached->group == once && once->plans.previous != &cached->age_link) {
        evict(cached);
        admit(cached, &cached->cache->with_models, 0);
    }
    touch(cached);
    return cached;
}

struct cached_plan *plan_cache_get(struct plan_cache *cache, const plan_key *key, td_error *error) {
    uint64_t hash = hash_of(key);
    LIST_EACH (link, &cache->buckets[hash % PLAN_BUCKETS]) {
        struct cached_plan *cached = CONTAINER_OF(link, struct cached_plan, bucket_link);
        if (cached->hash == hash && cached_plan_fits(cached, key))
            return use_again(cached_plan_retain(cached));
    }
    if (key->program->model_count > 0 && cache->pending_count == MAX_PENDING) {
        td_error_set(error, TD_OVERLOADED, "%d new shapes are waiting to be planned", MAX_PENDING);
        return NULL;
    }
    struct cached_plan *cached = entry_new(cache, key, hash);
    if (!cached) {
        td_error_set(error, TD_OVERLOADED, "no memory to plan the request");
    } else if (has_models(cached)) {
        plan_with_models(cached);
    } else if (!plan_at_once(cached, error)) {
        cached_plan_release(cached);
        return NULL;
    }
    return cached;
}

/* Evicts the least recently used plan with models that passes the test. False if there is none. */
static bool evict_one(struct plan_cache *cache,
                      bool (*test)(const struct cached_plan *cached, const void *context),
                      const void *context) {
    struct plan_group *groups[] = {&cache->used_once, &cache->with_models, NULL};
    for (struct plan_group **group = groups; *group; group++) {
        LIST_EACH (link, &(*group)->plans) {
            struct cached_plan *cached = CONTAINER_OF(link, struct cached_plan, age_link);
            if (test(cached, context)) {
                evict(cached);
                return true;
            }
        }
    }
    return false;
}

static bool is_idle(const struct cached_plan *cached, const void *context) {
    (void)context;
    return cached->references == 0;
}

bool plan_cache_reclaim(struct plan_cache *cache) {
    return evict_one(cache, is_idle, NULL);
}

static bool uses_model(const struct cached_plan *cached, const void *loaded) {
    bool uses_it = false;
    for (size_t i = 0; i < cached->key.program->model_count; i++)
        uses_it |= cached->key.models[i] == loaded;
    return uses_it;
}

static void forget_model(void *cache, const struct loaded_model *loaded) {
    while (evict_one(cache, uses_model, loaded))
        continue;
}

/* Only a batch's plan can be pending without a request, and the plan that holds it goes here. */
void plan_cache_stop(struct plan_cache *cache) {
    trim(&cache->used_once, 0, 0);
    trim(&cache->with_models, 0, 0);
}

void plan_cache_init(struct plan_cache *cache, struct registry *registry) {
    *cache = (struct plan_cache){.registry = registry};
    for (size_t i = 0; i < PLAN_BUCKETS; i++)
        list_init(&cache->buckets[i]);
    list_init(&cache->plain.plans);
    list_init(&cache->with_models.plans);
    list_init(&cache->used_once.plans);
    registry->on_retire = forget_model;
    registry->retire_context = cache;
}

void plan_cache_destroy(struct plan_cache *cache) {
    trim(&cache->plain, 0, 0);
    plan_cache_stop(cache);
}
