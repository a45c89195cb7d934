#include "client/lib/client.h"

#include "client/lib/options.h"

#include <poll.h>

static void release(td_client *client, td_region *region) {
    region->tensors--;
    td_detach_if_unused(client, region);
    /* The memory stays in use until the daemon has read the `detach`. */
    td_progress(client, POLLOUT);
}

static bool attach_and_wait(td_client *client, td_region *region, td_error *error) {
    if (!td_attach_region(client, region, error)) {
        release(client, region);
        return false;
    }
    while (region->attaching)
        td_connection_wait(client, TD_NEVER);
    return true;
}

bool td_alloc(td_client *client, td_tensor *tensor, td_error *error) {
    error = error ?: &(td_error){0};
    if (!td_check_tensor(tensor, false, error))
        return false;
    void *data;
    td_region *region = td_regions_allocate(&client->regions, td_tensor_bytes(tensor),
                                            !client->dialer.address.is_tcp, &data, error);
    if (!region || !attach_and_wait(client, region, error))
        return false;
    tensor->data = data;
    return true;
}

void td_free(td_client *client, td_tensor *tensor) {
    td_region *region = td_regions_find(&client->regions, tensor->data, 0);
    if (!region || region->borrowed)
        return;
    tensor->data = NULL;
    release(client, region);
}

bool td_attach(td_client *client, int memfd, void *base, size_t size, td_error *error) {
    error = error ?: &(td_error){0};
    td_region *region = td_regions_borrow(&client->regions, memfd, base, size,
                                          !client->dialer.address.is_tcp, error);
    if (!region || !attach_and_wait(client, region, error))
        return false;
    /* Other refusals are no fault of the memfd's, and its tensors then travel inline. */
    if (region->refusal.code != TD_INVALID_ARGUMENT)
        return true;
    *error = region->refusal;
    release(client, region);
    return false;
}

void td_detach(td_client *client, void *base) {
    td_region *region = td_regions_find(&client->regions, base, 0);
    if (region && region->borrowed)
        release(client, region);
}

bool td_is_shared(const td_client *client, const td_tensor *tensor) {
    td_error ignored;
    return td_check_tensor(tensor, true, &ignored) &&
           td_regions_sharing(&client->regions, tensor->dtype, tensor->data,
                              td_tensor_bytes(tensor));
}
