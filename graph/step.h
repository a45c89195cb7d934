/* The inside of a plan: steps, and the buffers that they read and write. */
#pragma once

#include "graph/plan.h"

/* A fused step's result passes through one of two buffers behind the kernels' own scratch. Both fit
 * in a second-level cache. */
enum { FUSED_PLANE_BYTES = 256 << 10 };

/* No step has more. Only a concat does, and that becomes copies. */
enum { MAX_INPUTS = MAX_ARGS };

_Static_assert(SCRATCH_BYTES + 2 * FUSED_PLANE_BYTES <= PLAN_SCRATCH_BYTES,
               "there is room to fuse");

enum storage {
    IN_ARENA,    /* at `offset` */
    IN_INPUT,    /* number `index` of the execution's inputs */
    IN_OUTPUT,   /* of its outputs */
    IN_PACKING,  /* of its packings */
    IN_CONSTANT, /* at `data` */
    IN_SPANS,    /* the streamed output */
    IN_SCRATCH,  /* between two fused steps */
};

struct buffer {
    enum storage storage;
    size_t bytes, offset, index;
    void *data;
    struct constant *constant; /* held by the plan; NULL if a template holds it */
    struct step *first_use, *last_use;
    struct buffer *next; /* in plan->constants */
};

/* A tensor's first element. Without a buffer, the tensor is absent or empty. */
typedef struct {
    struct buffer *buffer;
    int64_t offset; /* in bytes */
} tensor_start;

/* What an operator's plan function has made of a node. Steps that are alike share one. */
struct planned_op {
    const operator_row *op;
    void *state;
    op_plan plan;
    view layout;                      /* of the first result */
    size_t sources[MAX_TILE_SOURCES]; /* the input that each of plan.tiles.sources is */
    int64_t source_plane_bytes[MAX_TILE_SOURCES];

    /* Only the planner uses the rest, to find it again. */
    const attribute *attributes;
    const view *given; /* the inputs, and then the strides that were asked of the result */
    struct planned_op *next;
};

struct step {
    const struct planned_op *planned;
    const op_plan *plan; /* that of `planned` */
    node_origin origin;

    tensor_start *inputs, *results, *workspace, *packed; /* parts of one array, in this order */
    int64_t output_strides[TD_MAX_RANK];
    int first_phase; /* 1 where the weight was packed while planning */

    size_t index;
    struct step *next;
    /* The steps from that one to this one run together, plane by plane. It may be this one. */
    struct step *first_fused;
};

static inline size_t step_tensor_count(const struct step *step) {
    return (size_t)(step->packed + 1 - step->inputs);
}

/* Whether the step hands its planes to the next one, which then runs it. */
static inline bool step_is_fused(const struct step *step) {
    return step->results[0].buffer && step->results[0].buffer->storage == IN_SCRATCH;
}

/* These two are for a step that has tiles. */
static inline int64_t plane_elements(const struct step *step) {
    return step->plan->tiles.rows * step->plan->tiles.columns;
}

static inline int64_t plane_bytes(const struct step *step) {
    return plane_elements(step) * (int64_t)td_dtype_size(step->plan->results[0].dtype);
}

/* The elements of its result in one item of its tiles. */
static inline int64_t tile_grain(const struct step *step) {
    return step->first_fused == step ? step->plan->tiles.grain : plane_elements(step);
}
