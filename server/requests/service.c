#include "server/requests/service.h"

#include "server/base/machine.h"
#include "server/base/units.h"

#include <stdlib.h>

/* From what is quickest to make again. */
static bool reclaim(void *context) {
    struct service *service = context;
    return store_reclaim(&service->store) || plan_cache_reclaim(&service->plans);
}

/* A model is idle only once its plans are gone. */
static bool evict(void *context, size_t missing) {
    return registry_evict(&((struct service *)context)->registry, missing);
}

static void init_parts(struct service *service, const struct settings *settings, uv_loop_t *loop) {
    service->settings = settings;
    service->loop = loop;
    service->regions.max_bytes_each = machine_ram_bytes();
    service->max_unsent = MIN(settings->max_memory / 8, 64 * MIB);
    list_init(&service->due);
    list_init(&service->loads);
    event_init(&service->load_ended);
    budget_init(&service->budget, settings->max_memory);
    service->budget.reclaim = reclaim;
    service->budget.evict = evict;
    service->budget.reclaim_context = service;
    store_init(&service->store, &service->budget);
    registry_init(&service->registry, loop, &service->budget, settings->instructions);
    plan_cache_init(&service->plans, &service->registry);
    service->common_context = (struct job_context){
        .store = &service->store,
        .threads = settings->threads,
        .chunk_bytes = MIN(MIB, service->max_unsent / 8),
    };
    scheduler_init(&service->scheduler, &service->pool, &service->plans, &service->common_context);
}

struct service *service_new(const struct settings *settings, uv_loop_t *loop, size_t methods,
                            td_error *error) {
    struct service *service = calloc(1, sizeof *service + methods * sizeof(struct method_counters));
    td_error_set(error, TD_NO_MEMORY, "out of memory");
    if (!service || !pool_init(&service->pool, settings->threads, error)) {
        free(service);
        return NULL;
    }
    service->counters.methods = (struct method_counters *)(service + 1);
    init_parts(service, settings, loop);
    return service;
}

void service_free(struct service *service) {
    plan_cache_destroy(&service->plans);
    registry_destroy(&service->registry);
    store_destroy(&service->store);
    budget_destroy(&service->budget);
    pool_destroy(&service->pool);
    free(service);
}
