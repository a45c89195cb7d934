/* What a request asks to have computed: its steps, the tensors that it gives, and where results go.
 *
 * A codec builds one, with the functions below, and it knows no format. It has no elements of
 * inline tensors and no address, so many requests may share it, on any connections. Once it is
 * finished, any thread may read it; the loop thread counts its references. */
#pragma once

#include "graph/onnx/model.h"
#include "kernels/table.h"
#include "kernels/view.h"

enum { MAX_STEPS = 4096 };

/* A place in a client's shared memory. */
typedef struct {
    uint64_t region, offset;
} location;

typedef enum {
    DELIVER_INLINE,
    DELIVER_STREAM,
    DELIVER_OUT,
    DELIVER_STORE,
    DELIVER_BLOCKS, /* of a subprogram: each result has a block, for later jobs to read */
} delivery;

typedef struct {
    delivery delivery;
    location out;
    uint64_t out_bytes; /* the most that may be written there */
    td_text store;
    bool dry_run, profile;
    uint64_t timeout_ms; /* 0 for none */
} call_options;

/* A tensor that the request gives. Each is an input of the graph. */
struct operand {
    enum { TENSOR_HEAD, TENSOR_INLINE, TENSOR_SHARED, TENSOR_NAMED } kind;
    td_text name; /* a named one has no view */
    view view;
    bool strided;      /* it is not row-major */
    range reach;       /* from its lowest byte to its highest, counted from its first element */
    location location; /* of its first element, in a region or in its payload */
    const char *key;   /* with the step, names it in an error */
    size_t step;
    struct operand *next;
};

/* The bytes of an inline operand. A request has one for each, in their order. */
struct payload {
    const char *bytes;
    size_t length;
    void *block; /* that holds them, retained; or NULL while they lie in the codec's own buffer */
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

/* A result under a name: a `store`, or a key of the response. */
struct named_result {
    td_text name;
    reference source;
    struct named_result *next;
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

/* What the only step of a subprogram runs in place of its whole model. */
struct program_piece {
    const struct model *model; /* NULL in any other program */
    const model_port *ports;   /* one for each operand */
    const size_t *wanted;      /* the numbers of its outputs that it gives */
    size_t count;
};

struct program {
    struct arena arena; /* holds the program itself */
    size_t references;
    size_t waiting_count; /* while requests wait with it, it counts towards the budget */
    call_options options;
    bool is_run; /* its errors name the step */
    bool has_counted_step;

    /* Of a subprogram; see subprogram.h. */
    struct program *whole; /* retained, as it has the names and attributes; may be NULL */
    size_t first_step;     /* there */
    struct program_piece piece;

    struct program_step *steps;
    size_t step_count, model_count;
    struct operand *operands, *last_operand;
    size_t operand_count, payload_count;

    /* The plan's outputs are the stores, and then the results unless it is GIVES_STORED. */
    result_list stores;
    struct named_result *outputs; /* of a `run` */
    size_t output_count;
    program_result gives;
    reference result;
    size_t result_store;

    /* Programs with the same signature share plans, wherever their tensors lie. */
    td_text signature;
    uint64_t hash;
};

/* These build a program. What they give lies in its arena. On failure they return false or NULL. */

/* It comes with one reference. */
struct program *program_new(const call_options *options, td_error *error);

/* As arena_take, with an error. */
void *take_for_planning(struct arena *arena, size_t count, size_t size, td_error *error);

/* Zeroed. */
void *program_take(struct program *program, size_t count, size_t size, td_error *error);

/* Points the text at a copy, which ends with a zero byte. */
bool program_copy_text(struct program *program, td_text *text, td_error *error);

/* Adds a copy, for the step that comes next. Its key must last as long as the program. */
bool program_add_operand(struct program *program, const struct operand *operand, reference *added,
                         td_error *error);

/* The name must last as long as the program. */
bool program_add_store(struct program *program, td_text name, reference source, td_error *error);

/* Checks that the options suit the result, and sets the signature. */
bool program_finish(struct program *program, td_error *error);

/* Only sets the signature. */
bool program_sign(struct program *program, td_error *error);

/* Whether its plans depend on that operand's elements. */
static inline bool program_has_setting(const struct program *program, size_t operand) {
    return program->piece.model && program->piece.ports[operand].is_setting;
}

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
