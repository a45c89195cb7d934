/* From a program to a graph, and on to its plan. Any thread may call this. */
#pragma once

#include "graph/plan.h"
#include "server/models/registry.h"
#include "server/plans/program.h"

/* All that a plan depends on. */
typedef struct {
    struct program *program;
    td_tensor *tensors;           /* the dtype and shape of each operand */
    struct loaded_model **models; /* for each step that has one, in order */
} plan_key;

/* The name of result number `index` of a program that gives a map. */
td_text result_name(const plan_key *key, size_t index);

/* With a model this takes milliseconds or more, and otherwise microseconds. NULL on failure. */
struct plan *build_plan(const plan_key *key, struct allocator *allocator, isa set, td_error *error);
