/* What a method takes and gives. Only the protocol's own methods are known here; operators and
 * models are described by the daemon. */
#pragma once

#include "client/lib/tensord.h"
#include "proto/error.h"

#define MODEL_KEY "model="

enum { MAX_PARAMETERS = 256 };

/* The daemon's replies to `ops` and `models`, each asked for when it is first needed. They, and so
 * every signature, last as long as the client. */
struct catalog {
    td_client *client;
    const td_reply *ops, *models;
};

struct parameter {
    const char *name;
    const char *type; /* such as "tensor" or "pair" */
    const char *summary;
    bool required;
    bool broadcasts;                    /* a number may stand for this tensor */
    const td_value *fallback, *choices; /* either may be NULL */
    const td_value *model_input;        /* its {name, dtype, shape}, if it is one */
};

typedef enum {
    METHOD_OPERATOR, /* gives tensors, and may be a step of a pipeline */
    METHOD_FETCH,    /* gives a tensor */
    METHOD_LOAD,     /* goes through td_load */
    METHOD_OTHER,
} method_kind;

struct signature {
    const char *name, *summary;
    method_kind kind;
    const td_value *results; /* a list, if they have names; else NULL */
    size_t count;
    struct parameter parameters[MAX_PARAMETERS];
};

/* Takes a step's words, at least one. The first names the method, and for `infer` a later one may
 * name the model, whose inputs then become parameters. */
bool signature_find(struct catalog *catalog, char *const *words, size_t count,
                    struct signature *signature, td_error *error);

const char *signature_result_name(const struct signature *signature, size_t index);
