/* The methods that there are: the daemon's own, then the operators. For the loop thread only. */
#pragma once

#include "server/requests/request.h"

/* Stands for every name that is no method's. */
enum { UNKNOWN_METHOD = 0 };

typedef outcome method_handler(struct request *request, const struct call *call, td_error *error);

struct method {
    const char *name;
    method_handler *handle;
    bool ordered; /* it takes its turn after the connection's earlier requests */
    bool takes_options;
    bool takes_descriptor;
    bool before_auth, while_draining; /* when it is allowed, besides normally */
};

size_t method_count(void);
method_id method_find(td_text name);
const char *method_name(method_id id);

/* False for an internal operator, which no request has as its method. */
bool method_is_public(method_id id);

/* All operators share one row. */
const struct method *method_row(method_id id);
