/* The methods that change the registry: `load` and `unload`. For the loop thread only. */
#pragma once

#include "server/requests/request.h"

outcome handle_load(struct request *request, const struct call *call, td_error *error);
outcome handle_unload(struct request *request, const struct call *call, td_error *error);
