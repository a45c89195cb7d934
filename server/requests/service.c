#include "server/requests/service.h"

#include "server/base/machine.h"
#include "server/base/units.h"
#include "server/requests/methods.h"

#include <stdlib.h>

/* The objects of a whole network's `run` fit, so decoding seldom allocates. */
#define ZONE_BYTES (256 * KIB)

struct service *service_new(const struct settings *settings, uv_loop_t *loop, td_error *error) {
    struct service *service = calloc(1, sizeof *service);
    td_error_set(error, TD_NO_MEMORY, "out of memory");
    if (!service)
        return NULL;
    if (!counters_init(&service->counters, method_count()))
        goto free_service;
    if (!msgpack_zone_init(&service->zone, ZONE_BYTES))
        goto free_tally;
    if (!pool_init(&service->pool, settings->threads, error))
        goto free_zone;
    service->settings = settings;
    service->loop = loop;
    service->regions.max_bytes = machine_ram_bytes();
    service->max_unsent = MIN(settings->max_memory / 8, 64 * MIB);
    list_init(&service->due);
    budget_init(&service->budget, settings->max_memory);
    store_init(&service->store, &service->budget);
    service->common_scope = (struct scope){.store = &service->store,
                                           .instructions = settings->instructions,
                                           .threads = settings->threads,
                                           .chunk_bytes = MIN(MIB, service->max_unsent / 8)};
    replays_init(&service->replays, &service->common_scope);
    return service;

free_zone:
    msgpack_zone_destroy(&service->zone);
free_tally:
    counters_destroy(&service->counters);
free_service:
    free(service);
    return NULL;
}

void service_free(struct service *service) {
    replays_destroy(&service->replays);
    store_destroy(&service->store);
    budget_destroy(&service->budget);
    pool_destroy(&service->pool);
    msgpack_zone_destroy(&service->zone);
    counters_destroy(&service->counters);
    free(service);
}
