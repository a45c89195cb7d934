/* A request as people write it: OP KEY=VALUE... [then OP KEY=VALUE...]...
 *
 * Besides its operator's arguments, a step takes as=NAME, which names its result for later steps,
 * and store=NAME. A call points into its words and into the catalog, which must outlive it. */
#pragma once

#include "client/tools/argument.h"
#include "client/tools/input.h"

enum { MAX_CALL_OPTIONS = 3 };

struct call_input {
    struct input input;
    td_arg *arg; /* which is filled in once the input is loaded */
    struct call_input *next;
};

struct rpc_call {
    const char *method;
    method_kind kind;    /* of its last step */
    bool gives_elements; /* it gives tensors, and does not leave them in the daemon */
    bool gives_map;      /* of results, which cannot be streamed */
    string_list results; /* their names, if they have any */

    const char *model_name, *model_path; /* of a `load`; its other arguments are in `args` */
    const char *private_name; /* one that it stores under and that is not public, or NULL */

    struct call_input *inputs, **inputs_end; /* a list, in the order of the words */
    td_arg *args;                            /* with space for options after `arg_count` */
    size_t arg_count;
};

/* Reads no file. The call must not move. */
bool call_parse(struct rpc_call *call, struct catalog *catalog, char *const *words, size_t count,
                td_error *error);

/* Reads or makes the tensors. */
bool call_load(struct rpc_call *call, td_error *error);

/* Gives the call tensors in the client's shared memory, with the values of those of `loaded`: the
 * call itself, or another that was parsed from the same words. They last as long as the client. */
bool call_share(struct rpc_call *call, const struct rpc_call *loaded, td_client *client,
                td_error *error);

size_t call_input_bytes(const struct rpc_call *call);

/* The arguments for td_send, until this is next called. Zeroed options are left out, and so are all
 * for a method that takes none. */
const td_arg *call_args(struct rpc_call *call, const td_arg options[MAX_CALL_OPTIONS]);
