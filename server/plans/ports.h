/* Matching a step's names to its model's inputs and outputs. Any thread may call this. */
#pragma once

#include "graph/onnx/model.h"
#include "server/plans/program.h"

typedef struct {
    const td_tensor *(*find)(const void *context, reference source);
    const void *context;
} tensor_finder;

/* Checks the step's tensors, and gives its argument for each of the model's inputs. The list lies
 * in the arena. NULL on failure. */
const struct argument **match_inputs(const struct program_step *step, const struct model *model,
                                     tensor_finder tensors, struct arena *arena, td_error *error);

/* The numbers of the outputs that a step gives. In a `run`, only named ones and the first matter.
 */
size_t *match_outputs(const struct program *program, const struct program_step *step,
                      const model_description *description, struct arena *arena, size_t *count,
                      td_error *error);

/* Fails if a step of a `run` names more than the `count` results that it has. */
bool check_named_results(const struct program *program, const struct program_step *step,
                         size_t count, td_error *error);
