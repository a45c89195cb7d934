/* Turns a method and its td_args into a request that is ready to write. */
#pragma once

#include "client/lib/regions.h"
#include "client/lib/request.h"

/* Adds the request to the unsent queue. Tensors in `regions` go by reference. */
td_request *td_encode(td_requests *requests, const td_regions *regions, const char *method,
                      const td_arg *args, td_error *error);

/* The same for a request that the library sends for itself. It is never repeated. */
td_request *td_encode_internal(td_requests *requests, td_role role, const char *method,
                               const td_arg *args, td_error *error);

/* Queues a `cancel` for a request that the daemon has seen, ahead of other work. */
bool td_encode_cancel(td_requests *requests, td_request *request, td_error *error);
