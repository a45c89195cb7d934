/* A graph made ready to run: its steps, their work items, and an offset for every tensor between
 * them. A plan holds no address but those of constants, and never changes, so any number of
 * executions on any threads may share it. It does not need its graph. */
#pragma once

#include "graph/graph.h"

/* No span of a streamed output needs to be longer. */
enum { PLAN_SPAN_BYTES = GROUP_BYTES };

/* What a step first makes of one of the graph's inputs, such as a packed weight. It depends on that
 * tensor's contents, the instruction set and the key alone, so a caller may keep it. */
typedef struct {
    size_t input;
    uint64_t key;
    size_t bytes;
} plan_packing;

/* One operator's work, with all that was fused into it. */
typedef struct {
    const char *op;
    const char *label; /* may be NULL */
    td_tensor result;
    double flops, bytes; /* the arithmetic of the plain algorithm; the tensors read and written */
} step_summary;

/* A barrier follows each phase. Its items are independent of one another. */
typedef struct {
    int64_t items;
    double item_ns; /* a rough guess at an item's time on one core: at most a millisecond or so */
    size_t step;    /* its place in plan->summaries */
    size_t origin;  /* node_origin.step */
    int number;     /* among the step's phases, or PHASE_TILES */
    int round;      /* of that phase */
} plan_phase_info;

enum { PHASE_TILES = -1 };

struct plan {
    size_t input_count, output_count;
    td_tensor *outputs; /* row-major, without data */
    bool streamed;
    size_t arena_bytes;    /* may be 0, or more than any machine has */
    double estimate_ns;    /* of all phases, on one core */
    double flops;          /* of all steps */
    size_t constant_bytes; /* of the constants that it reads: the weights that a batch shares */

    plan_packing *packings;
    size_t packing_count;

    /* If the plan is streamed and its last output is not empty, the last phase writes that. There
     * is no phase at all where there is nothing to compute. */
    plan_phase_info *phases;
    size_t phase_count;
    step_summary *summaries;
    size_t step_count;

    struct step **steps;
    struct arena memory; /* holds the plan itself, and `memory.bytes` is its size */
    struct buffer *constants;
};

/* Takes NULL too. */
void plan_destroy(struct plan *plan);
