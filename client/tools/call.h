/* A request as people write it: OP KEY=VALUE... [then OP KEY=VALUE...]...
 *
 * Besides its operator's arguments, a step takes as=NAME, which names its result for later steps,
 * and store=NAME. A call points into its words and into `ops`, which must outlive it. */
#pragma once

#include "client/tools/argument.h"

enum { MAX_CALL_OPTIONS = 3 };

struct step;

struct call {
    const char *method;
    bool takes_options;  /* it is an operator, a pipeline or `get` */
    bool gives_elements; /* ...and does not leave its result in the daemon */

    struct step *steps;
    size_t step_count;
    struct argument *arguments; /* one for each word */
    size_t word_count;
    td_arg *args; /* with room for options after `arg_count` */
    size_t arg_count;
};

/* Reads no file. Whether or not it succeeds, call_free follows. */
bool call_parse(struct call *parsed, const td_value *ops, char *const *words, size_t count,
                td_error *error);

/* Reads or makes the tensors. */
bool call_load(struct call *parsed, td_error *error);

/* Gives the call tensors in the client's shared memory, with the values of those of `loaded`: the
 * call itself, or another that was parsed from the same words. They last as long as the client. */
bool call_share(struct call *parsed, const struct call *loaded, td_client *client, td_error *error);

size_t call_input_bytes(const struct call *loaded);

/* The arguments for td_send, until this is next called. Zeroed options are left out, and so are all
 * for a method that takes none. */
const td_arg *call_args(struct call *loaded, const td_arg options[MAX_CALL_OPTIONS]);

void call_free(struct call *parsed);
