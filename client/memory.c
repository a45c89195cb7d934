#include "client/client.h"

#include "client/encode.h"
#include "client/options.h"

#include <poll.h>

/* A region that the daemon does not get still works: its tensors travel inline. */
static bool attach(td_client *client, td_region *region, td_error *error) {
    if (client->link != LINK_UP || region->descriptor < 0 || region->number || region->attaching)
        return true;
    td_request *request = td_encode_own(&client->requests, ROLE_ATTACH, "attach", NULL, error);
    if (!request)
        return false;
    request->order.descriptor = region->descriptor;
    request->reply.context = region;
    region->attaching = true;
    return true;
}

void td_attach_all(td_client *client) {
    td_error ignored;
    td_region *region;
    LIST_FOREACH (region, &client->regions.list, in_list)
        attach(client, region, &ignored);
}

/* If the `detach` cannot be queued, the daemon keeps the region until the connection ends. */
static void remove_if_unused(td_client *client, td_region *region) {
    if (region->tensors > 0 || region->attaching)
        return;
    td_error ignored;
    if (region->number)
        td_encode_own(&client->requests, ROLE_DETACH, "detach",
                      TD_ARGS(td_int_arg("region", (int64_t)region->number)), &ignored);
    td_regions_remove(&client->regions, region);
}

void td_attach_settled(td_client *client, const td_reply *reply) {
    td_region *region = reply->context;
    region->attaching = false;
    region->number = (uint64_t)td_member(&reply->value, "region")->integer;
    if (!region->number && client->link == LINK_UP && reply->error.code != TD_SHUTTING_DOWN)
        td_region_keep_private(region);
    remove_if_unused(client, region);
}

bool td_alloc(td_client *client, td_tensor *tensor, td_error *error) {
    td_error unwanted;
    error = error ? error : &unwanted;
    if (!td_check_given(tensor, false, error))
        return false;
    td_region *region = td_regions_allocate(&client->regions, td_tensor_bytes(tensor),
                                            !client->dialer.address.is_tcp, &tensor->data, error);
    if (!region)
        return false;
    if (!attach(client, region, error)) {
        td_free(client, tensor);
        return false;
    }
    while (region->attaching)
        td_link_wait(client, TD_NEVER);
    return true;
}

void td_free(td_client *client, td_tensor *tensor) {
    td_region *region = td_regions_find(&client->regions, tensor->data, 0);
    if (!region)
        return;
    tensor->data = NULL;
    region->tensors--;
    remove_if_unused(client, region);
    /* The memory stays in use until the daemon has read the `detach`. */
    td_progress(client, POLLOUT);
}

bool td_is_shared(const td_client *client, const td_tensor *tensor) {
    td_error ignored;
    return td_check_given(tensor, true, &ignored) && td_regions_sharing(&client->regions, tensor);
}
