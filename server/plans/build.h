/* From a program to a graph, and on to its plan. Any thread may call this. */
#pragma once

#include "graph/onnx/reshape.h"
#include "server/models/registry.h"
#include "server/plans/program.h"

/* All that a plan depends on. */
typedef struct {
    struct program *program;
    td_tensor *tensors; /* the dtype and shape of each operand, and the data of a setting */
    struct loaded_model **models; /* for each step that has one, in order */
    int threads;                  /* the daemon's, and so the same in all keys */
} plan_key;

/* The name of result number `index` of a program that gives a map. */
td_text result_name(const plan_key *key, size_t index);

/* With a model this takes milliseconds or more, and otherwise microseconds. NULL on failure. Where
 * the program is one inference that could have other lengths, it may set `template` too. That may
 * be NULL for a program without a model. */
struct plan *build_plan(const plan_key *key, struct allocator *allocator, isa set,
                        planning_limits limits, struct model_template **template, td_error *error);
