#include "server/requests/service.h"

#include "server/base/machine.h"
#include "server/base/units.h"
#include "server/requests/methods.h"

#include <stdlib.h>

/* The objects of a whole network's `run` fit, so decoding seldom allocates. */
#define ZONE_BYTES (256 * KIB)

service *service_new(const settings *chosen, uv_loop_t *loop, td_error *error) {
    service *shared = calloc(1, sizeof *shared);
    td_error_set(error, TD_NO_MEMORY, "out of memory");
    if (!shared)
        return NULL;
    if (!tally_init(&shared->tally, method_count()))
        goto free_service;
    if (!msgpack_zone_init(&shared->zone, ZONE_BYTES))
        goto free_tally;
    if (!team_init(&shared->crew, chosen->threads, error))
        goto free_zone;
    shared->settings = chosen;
    shared->loop = loop;
    shared->regions.max_bytes = machine_ram_bytes();
    shared->max_unsent = MIN(chosen->max_memory / 8, 64 * MIB);
    list_init(&shared->due);
    budget_init(&shared->memory, chosen->max_memory);
    store_init(&shared->store, &shared->memory);
    shared->common_scope = (scope){.store = &shared->store,
                                   .instructions = chosen->instructions,
                                   .threads = chosen->threads,
                                   .chunk_bytes = MIN(MIB, shared->max_unsent / 8)};
    replays_init(&shared->replays, &shared->common_scope);
    return shared;

free_zone:
    msgpack_zone_destroy(&shared->zone);
free_tally:
    tally_destroy(&shared->tally);
free_service:
    free(shared);
    return NULL;
}

void service_free(service *shared) {
    replays_destroy(&shared->replays);
    store_destroy(&shared->store);
    budget_destroy(&shared->memory);
    team_destroy(&shared->crew);
    msgpack_zone_destroy(&shared->zone);
    tally_destroy(&shared->tally);
    free(shared);
}
