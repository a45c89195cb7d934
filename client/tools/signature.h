/* What a method takes. Operators are described by the daemon's reply to `ops`, into which a
 * signature points; only the protocol's own methods are known here. */
#pragma once

#include "client/lib/tensord.h"
#include "proto/error.h"

enum { MAX_PARAMETERS = 32 };

struct parameter {
    const char *name;
    const char *type; /* such as "tensor" or "pair" */
    const char *summary;
    bool required;
    const td_value *fallback, *choices; /* either may be NULL */
};

typedef enum {
    METHOD_OPERATOR, /* gives a tensor, and may be a step of a pipeline */
    METHOD_FETCH,    /* gives a tensor */
    METHOD_OTHER,
} method_kind;

struct signature {
    const char *name, *summary;
    method_kind kind;
    size_t count;
    struct parameter parameters[MAX_PARAMETERS];
};

bool signature_find(const td_value *ops, const char *name, struct signature *found,
                    td_error *error);

/* NULL if there is none. */
const struct parameter *signature_parameter(const struct signature *method, td_text name);
