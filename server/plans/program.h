/* A request that computes, decoded: its steps, the tensors that it gives, and where results go.
 *
 * An operator call, `infer`, `run` and the copies of `put` and `get` all become one. It holds
 * copies of all that it needs but the elements of inline tensors, which it finds by their distance
 * from the end of the message. So it serves every message that differs only in its id and those
 * elements, on any connection. Once decoded it does not change, and any thread may read it; the
 * loop thread counts its references. */
#pragma once

#include "graph/arena.h"
#include "kernels/table.h"
#include "server/wire/decode.h"

enum { MAX_STEPS = 4096 };

/* A tensor that the request gives. Each is an input of the graph. */
struct operand {
    struct operand *next;
    struct wire_tensor tensor; /* without tensor.data.bytes */
    size_t data_from_end;
    const char *key; /* with the step, names it in an error */
    size_t step;
};

#define AN_OPERAND SIZE_MAX

/* Result number `index` of a step, or operand number `index` if the step is AN_OPERAND. */
typedef struct {
    size_t step, index;
} reference;

/* An argument of an operator, or an input of a model. */
struct argument {
    td_text name;
    attribute attribute; /* ATTRIBUTE_NONE for tensors */
    reference *tensors;
    size_t tensor_count;
    bool is_list;
};

struct program_step {
    const operator_row *op; /* NULL for a model */
    struct argument *arguments;
    size_t argument_count;
    size_t named_results; /* the longer of its `as` and its `store` */

    td_text model;
    td_text *outputs; /* the model's outputs that it gives; NULL for all */
    size_t output_count;
};

/* A result under a name: an `as`, a `store`, or a key of the response. */
struct named_result {
    td_text name;
    reference source;
    struct named_result *next;
    bool is_output; /* an `as` that `outputs` lists */
};

typedef struct {
    struct named_result *first, *last;
    size_t count;
} result_list;

typedef enum {
    GIVES_TENSOR,  /* `result` */
    GIVES_STORED,  /* `result`, which is store number `result_store` too */
    GIVES_OUTPUTS, /* a map of `outputs` */
    GIVES_ALL,     /* a map of the only step's results, under their own names */
} program_result;

struct program {
    struct arena arena; /* holds the program itself */
    size_t references;
    call_options options;
    bool is_run; /* its errors name the step */

    struct program_step *steps;
    size_t step_count, model_count;
    struct operand *operands;
    size_t operand_count;
    bool reads_message;

    /* The plan's outputs are the stores, and then the results unless it is GIVES_STORED. */
    result_list stores;
    struct named_result **outputs; /* the labels that `outputs` lists */
    size_t output_count;
    program_result gives;
    reference result;
    size_t result_store;

    /* Programs with the same signature share plans, wherever their tensors lie. */
    td_text signature;
    uint64_t hash;
};

/* Each checks all that needs no connection, and gives one reference. NULL on failure. */
typedef struct program *program_decoder(const struct call *call, const struct message *message,
                                        td_error *error);
program_decoder program_of_run, program_of_infer, program_of_put, program_of_get;

/* Without `op`, this is program_of_infer. */
struct program *program_of_operator(const operator_row *op, const struct call *call,
                                    const struct message *message, td_error *error);

/* Whether a client may call it. */
static inline bool operator_is_public(const operator_row *op) {
    return !(op->traits & INTERNAL);
}

static inline bool program_gives_map(const struct program *program) {
    return program->gives == GIVES_OUTPUTS || program->gives == GIVES_ALL;
}

/* Puts "step N: " before the message if the program is a `run`, and returns false. */
bool program_blame(const struct program *program, size_t step, td_error *error);

static inline struct program *program_retain(struct program *program) {
    program->references++;
    return program;
}

/* Takes NULL too. */
void program_release(struct program *program);
