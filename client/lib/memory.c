#include "client/lib/client.h"

#include "client/lib/options.h"

#include <poll.h>

bool td_alloc(td_client *client, td_tensor *tensor, td_error *error) {
    td_error ignored;
    error = error ? error : &ignored;
    if (!td_check_tensor(tensor, false, error))
        return false;
    td_region *region = td_regions_allocate(&client->regions, td_tensor_bytes(tensor),
                                            !client->dialer.address.is_tcp, &tensor->data, error);
    if (!region)
        return false;
    if (!td_attach_region(client, region, error)) {
        td_free(client, tensor);
        return false;
    }
    while (region->attaching)
        td_connection_wait(client, TD_NEVER);
    return true;
}

void td_free(td_client *client, td_tensor *tensor) {
    td_region *region = td_regions_find(&client->regions, tensor->data, 0);
    if (!region)
        return;
    tensor->data = NULL;
    region->tensors--;
    td_detach_if_unused(client, region);
    /* The memory stays in use until the daemon has read the `detach`. */
    td_progress(client, POLLOUT);
}

bool td_is_shared(const td_client *client, const td_tensor *tensor) {
    td_error ignored;
    return td_check_tensor(tensor, true, &ignored) && td_regions_sharing(&client->regions, tensor);
}
