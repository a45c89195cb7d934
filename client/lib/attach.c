#include "client/lib/client.h"

#include "client/lib/encoder.h"

/* A region that the daemon does not get still works: its tensors travel inline. */
bool td_attach_region(td_client *client, td_region *region, td_error *error) {
    if (client->state != CONNECTION_UP || region->descriptor < 0 || region->number ||
        region->attaching)
        return true;
    td_request *request = td_encode_internal(&client->requests, ROLE_ATTACH, "attach", NULL, error);
    if (!request)
        return false;
    request->spec.descriptor = region->descriptor;
    request->reply.context = region;
    region->attaching = true;
    return true;
}

void td_attach_all(td_client *client) {
    td_error ignored;
    td_region *region;
    LIST_FOREACH (region, &client->regions.list, in_list)
        td_attach_region(client, region, &ignored);
}

/* If the `detach` cannot be queued, the daemon keeps the region until the connection ends. */
void td_detach_if_unused(td_client *client, td_region *region) {
    if (region->tensors > 0 || region->attaching)
        return;
    td_error ignored;
    if (region->number)
        td_encode_internal(&client->requests, ROLE_DETACH, "detach",
                           TD_ARGS(td_int_arg("region", (int64_t)region->number)), &ignored);
    td_regions_remove(&client->regions, region);
}

void td_attach_completed(td_client *client, const td_reply *reply) {
    td_region *region = reply->context;
    region->attaching = false;
    region->refusal = reply->error;
    region->number = (uint64_t)td_member(&reply->value, "region")->integer;
    if (!region->number && client->state == CONNECTION_UP && reply->error.code != TD_SHUTTING_DOWN)
        td_region_stop_sharing(region);
    td_detach_if_unused(client, region);
}

bool td_is_attaching(const td_client *client) {
    const td_region *region;
    LIST_FOREACH (region, &client->regions.list, in_list) {
        if (region->attaching)
            return true;
    }
    return false;
}

bool td_relocate(td_client *client, td_request *request, td_error *error) {
    const td_relocation *relocations = (const td_relocation *)request->relocations.bytes;
    for (size_t i = 0; i < request->relocations.size / sizeof *relocations; i++) {
        const td_region *region = td_regions_find(&client->regions, relocations[i].address, 0);
        if (!region)
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "the request's shared memory has been freed");
        if (!region->number)
            return td_fail(error, region->refusal.code ?: TD_DISCONNECTED,
                           "the new connection has not taken the request's shared memory: %s",
                           region->refusal.message);
        uint64_t number = htobe64(region->number);
        memcpy(request->message.bytes + relocations[i].offset, &number, sizeof number);
    }
    request->spec.generation = client->dialer.generation;
    return true;
}

void td_revoke_regions(td_client *client) {
    td_request *request;
    TAILQ_FOREACH (request, &client->requests.queues[REQUEST_SENT], in_queue) {
        const td_relocation *used = (const td_relocation *)request->relocations.bytes;
        size_t count = request->relocations.size / sizeof *used;
        bool writes = request->spec.result_kind == RESULT_IN_PLACE; /* to the last of them */
        for (size_t i = request->spec.repeatable ? count - writes : 0; i < count; i++) {
            td_region *region = td_regions_find(&client->regions, used[i].address, 0);
            if (region && !region->borrowed)
                td_region_revoke(region);
        }
        request->attempt.is_last |= writes;
    }
}
