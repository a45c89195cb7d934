#include "server/models/registry.h"

#include "server/base/log.h"
#include "server/base/units.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define EXPIRY_MS (UINT64_C(10) * 60 * 1000)

void registry_init(struct registry *registry, uv_loop_t *loop, struct budget *budget, isa set) {
    *registry = (struct registry){.loop = loop, .budget = budget, .isa = set};
    list_init(&registry->models);
    event_init(&registry->freed);
    list_init(&registry->counters);
    list_init(&registry->of_clients.link);
    list_append(&registry->counters, &registry->of_clients.link);
}

static void free_weights(struct loaded_model *loaded) {
    model_destroy(loaded->model);
    heap_destroy(&loaded->heap);
}

static void free_entry(struct loaded_model *loaded) {
    budget_refund(loaded->registry->budget, sizeof *loaded);
    td_model_files_free(&loaded->files);
    free(loaded);
}

/* Samples can be stacked only along an axis whose length the file leaves open. */
static bool check_batching(const struct loaded_model *loaded, td_error *error) {
    const model_description *description = model_describe(loaded->model);
    if (loaded->settings.max_batch > 1 && description->is_dynamic)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "max_batch: requests cannot be merged, since this model has a loop, or "
                       "values decide one of its shapes or branches");
    for (size_t i = 0; loaded->settings.max_batch > 1 && i < description->input_count; i++) {
        const model_port *input = &description->inputs[i];
        if (input->rank == 0 || (input->rank > 0 && input->axes[0].length >= 0))
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "max_batch: expected inputs whose axis 0 may have any length, and the "
                           "file %s %s",
                           input->rank ? "fixes that of" : "gives no axis to",
                           td_quote(td_text_of(input->name)).string);
    }
    return true;
}

static uint64_t hash_of(const model_source *source) {
    XXH64_state_t state;
    XXH64_reset(&state, 0);
    XXH64_update(&state, source->data, source->bytes);
    for (size_t i = 0; i < source->file_count; i++)
        XXH64_update(&state, source->files[i].data, source->files[i].bytes);
    return XXH64_digest(&state);
}

struct loaded_model *loaded_model_new(struct registry *registry, const model_settings *settings,
                                      const model_source *source, td_error *error) {
    struct loaded_model *loaded = calloc(1, sizeof *loaded);
    if (!loaded || !budget_charge(registry->budget, sizeof *loaded)) {
        free(loaded);
        td_error_set(error, TD_OVERLOADED, "no memory now for another model");
        return NULL;
    }
    loaded->settings = *settings;
    loaded->settings.name.bytes = memcpy(loaded->name, settings->name.bytes, settings->name.length);
    if (settings->source.length > 0)
        loaded->settings.source.bytes =
            memcpy(loaded->source, settings->source.bytes, settings->source.length);
    loaded->entry.text = loaded->settings.name;
    loaded->registry = registry;
    loaded->references = 1;
    list_init(&loaded->link);
    list_init(&loaded->pending_plans);
    list_init(&loaded->templates);
    heap_init(&loaded->heap, registry->budget, settings->held_elsewhere);
    model_source lowered = *source;
    lowered.precision = settings->precision;
    loaded->heap.expected = source->dry_run ? 0 : model_source_bytes(source);
    loaded->model = model_load(&lowered, &loaded->heap.allocator, registry->isa, error);
    /* The file goes, and from now on the heap grows only by the packings that plans make. */
    loaded->heap.expected = 0;
    loaded->heap.limit = registry->budget->limit;
    if (loaded->model && model_describe(loaded->model)->ranges_span_batch)
        loaded->settings.max_batch = 1;
    if (loaded->model && check_batching(loaded, error)) {
        loaded->hash = source->dry_run ? 0 : hash_of(source);
        loaded->loaded_at = time(NULL);
        return loaded;
    }
    heap_explain(&loaded->heap, "the model", error);
    free_weights(loaded);
    free_entry(loaded);
    return NULL;
}

struct loaded_model *loaded_model_retain(struct loaded_model *loaded) {
    loaded->references++;
    return loaded;
}

static void run_freeing(uv_work_t *work) {
    struct loaded_model *loaded = CONTAINER_OF(work, struct loaded_model, freeing);
    bool is_large = loaded->heap.bytes >= MIB;
    free_weights(loaded);
    if (is_large)
        malloc_trim(0);
}

static void after_freeing(uv_work_t *work, int status) {
    (void)status;
    struct loaded_model *loaded = CONTAINER_OF(work, struct loaded_model, freeing);
    loaded->registry->freeing_count--;
    event_signal(&loaded->registry->freed);
    free_entry(loaded);
}

void loaded_model_release(struct loaded_model *loaded) {
    if (!loaded || --loaded->references > 0)
        return;
    loaded->registry->freeing_count++;
    background_start(loaded->registry->loop, &loaded->freeing, run_freeing, after_freeing);
}

static struct loaded_model *model_of(struct name_entry *entry) {
    return entry ? CONTAINER_OF(entry, struct loaded_model, entry) : NULL;
}

static void note_use(struct registry *registry, struct loaded_model *loaded) {
    list_append(&registry->models, &loaded->link);
    loaded->used_ms = uv_now(registry->loop);
}

struct loaded_model *registry_find(struct registry *registry, td_text name, td_error *error) {
    struct loaded_model *loaded = model_of(names_find(&registry->names, name));
    if (loaded)
        note_use(registry, loaded);
    else if (error)
        td_error_set(error, TD_NOT_FOUND, "no model has the name %s", td_quote(name).string);
    return loaded;
}

struct loaded_model *registry_next(const struct registry *registry,
                                   const struct loaded_model *previous) {
    return model_of(
        names_first_after(&registry->names, previous ? previous->entry.text : td_text_of("")));
}

bool registry_check_access(struct registry *registry, td_text name, td_error *error) {
    const struct loaded_model *loaded = registry_find(registry, name, NULL);
    return !loaded || !loaded->settings.from_folder ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "name: the model %s comes from --models, so no client can replace or unload it",
                   td_quote(name).string);
}

static struct model_counters *counters_for(struct registry *registry,
                                           const struct loaded_model *loaded) {
    if (!loaded->settings.from_folder)
        return &registry->of_clients;
    LIST_EACH (link, &registry->counters) {
        struct model_counters *counters = CONTAINER_OF(link, struct model_counters, link);
        if (strcmp(counters->name, loaded->name) == 0)
            return counters;
    }
    struct model_counters *counters = calloc(1, sizeof *counters);
    if (!counters)
        return NULL;
    memcpy(counters->name, loaded->name, sizeof counters->name);
    list_init(&counters->link);
    list_append(&registry->counters, &counters->link);
    return counters;
}

/* The caller gets the reference that its name had. */
static void retire(struct registry *registry, struct loaded_model *loaded) {
    loaded->is_named = false;
    registry->evictable_count -= loaded->settings.evictable;
    list_remove(&loaded->link);
    names_remove(&registry->names, &loaded->entry);
    registry->on_retire(registry->retire_context, loaded);
}

bool registry_publish(struct registry *registry, struct loaded_model *loaded, td_error *error) {
    if (!(loaded->counters = counters_for(registry, loaded)))
        return td_fail(error, TD_OVERLOADED, "no memory for another name");
    struct loaded_model *replaced = registry_find(registry, loaded->settings.name, NULL);
    if (replaced)
        registry_remove(registry, replaced);
    names_insert(&registry->names, &loaded_model_retain(loaded)->entry);
    loaded->is_named = true;
    registry->evictable_count += loaded->settings.evictable;
    note_use(registry, loaded);
    return true;
}

void registry_remove(struct registry *registry, struct loaded_model *loaded) {
    retire(registry, loaded);
    loaded_model_release(loaded);
}

static void remove_at_once(struct registry *registry, struct loaded_model *loaded) {
    retire(registry, loaded);
    free_weights(loaded);
    free_entry(loaded);
}

bool registry_evict(struct registry *registry, size_t missing) {
    struct loaded_model *oldest = NULL;
    size_t bytes = 0;
    LIST_EACH (link, &registry->models) {
        struct loaded_model *loaded = CONTAINER_OF(link, struct loaded_model, link);
        if (!loaded->settings.evictable || loaded->references > 1)
            continue;
        oldest = oldest ? oldest : loaded;
        if ((bytes += loaded->heap.bytes + sizeof *loaded) >= missing) {
            log_event(LOG_DEBUG, "model %s: evicted", td_quote(oldest->settings.name).string);
            remove_at_once(registry, oldest);
            return true;
        }
    }
    return false;
}

void registry_expire(struct registry *registry) {
    LIST_EACH (link, &registry->models) {
        struct loaded_model *loaded = CONTAINER_OF(link, struct loaded_model, link);
        if (uv_now(registry->loop) - loaded->used_ms < EXPIRY_MS)
            break;
        if (loaded->settings.evictable) {
            log_event(LOG_DEBUG, "model %s: expired", td_quote(loaded->settings.name).string);
            registry_remove(registry, loaded);
        }
    }
}

void registry_destroy(struct registry *registry) {
    LIST_EACH (link, &registry->models)
        remove_at_once(registry, CONTAINER_OF(link, struct loaded_model, link));
    list_remove(&registry->of_clients.link);
    LIST_EACH (link, &registry->counters)
        free(CONTAINER_OF(link, struct model_counters, link));
}
