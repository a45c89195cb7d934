/* How a model runs if values decide its shapes or its branches, or if it has a loop.
 *
 * Such a model is cut into pieces when it is loaded. A piece is a model of its own, in which all
 * shapes follow from the shapes of its inputs and from the elements of a few small ones. So it is
 * planned as any other model is, and those elements are part of its plan's key. The tensors between
 * the pieces lie in numbered variables. A variable that has no value, as in a branch that is not
 * taken, holds an empty tensor. A flow belongs to its model, and never changes. */
#pragma once

#include "graph/onnx/model.h"

#define NO_VARIABLE SIZE_MAX

/* The places among a loop's tensors, which graph/onnx/flatten_loops.c draws. */
enum { LOOP_COUNT, LOOP_CONDITION, LOOP_STATES };

typedef struct {
    size_t *items;
    size_t count;
} variable_list;

struct instruction {
    enum { RUN_PIECE, LOOP_HEAD, LOOP_TAIL } kind;
    variable_list inputs, outputs; /* those of a loop may be NO_VARIABLE */
    variable_list dying;           /* nothing reads them afterwards; for a tail, after the loop */
    const struct model *piece;
    bool is_in_loop;

    /* Of a head or a tail. */
    const char *label;
    size_t partner; /* the place of the other */
    size_t state_count;
    size_t guard; /* the loop is skipped if this variable has no value; may be NO_VARIABLE */
};

struct variable {
    /* A constant, with its data; a loop's counter or condition; or what a loop collects in no
     * trips. */
    td_tensor tensor;
    size_t symbol; /* its place among the flags of model_mark_needed */
};

struct flow {
    struct instruction *instructions;
    size_t instruction_count;
    struct variable *variables;
    size_t variable_count;
    variable_list inputs, outputs; /* in the order of the description; an input may have none */
    size_t symbol_count;
    size_t most_tensors; /* of any instruction's inputs or outputs */
};

/* NULL for a static model. Only such a model, or a piece, can be added to a graph. */
const struct flow *model_flow(const struct model *model);

/* `needed` has flow->symbol_count flags. Sets those that the outputs numbered `wanted` need. */
void model_mark_needed(const struct model *model, const size_t *wanted, size_t count, bool *needed);
