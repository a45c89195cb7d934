/* The VALUE of a KEY=VALUE, read as its parameter's type. */
#pragma once

#include "client/tools/signature.h"

/* What a td_arg points to. */
struct argument {
    int64_t integers[TD_MAX_RANK];
    const char *source; /* of a tensor that is yet to be loaded into `tensor`; else NULL */
    td_tensor tensor;
    bool owns_elements;
};

/* The argument points into `storage`, `wanted` and `text`. A type that is new in the daemon is sent
 * as text. Ranges and choices are the daemon's to check. */
bool argument_parse(struct argument *storage, const struct parameter *wanted, const char *text,
                    td_arg *arg, td_error *error);
