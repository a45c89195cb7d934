/* One inference of a dynamic model: follows its flow (graph/onnx/flow.h), and asks for a job for
 * each piece. It computes nothing itself. For the loop thread only. */
#pragma once

#include "graph/onnx/flow.h"
#include "server/jobs/held.h"

struct interpreter {
    struct holder *holder;
    const struct flow *flow;
    size_t step, model; /* its places in the request */
    struct arena arena;
    size_t next; /* an instruction */
    bool has_begun;
    const bool *needed; /* by symbol; NULL if all outputs are wanted */
    struct held_tensor *variables;
    struct held_tensor *states; /* on their way into a trip, or out of a loop */
    size_t *wanted;             /* room to list a piece's outputs */
    union progress *progress;   /* for each instruction */
};

/* For model number `model` of the request, and its outputs numbered `wanted`. Whether or not it
 * fails, interpreter_clear follows. */
bool interpreter_start(struct interpreter *interpreter, struct holder *holder, size_t step,
                       size_t model, const size_t *wanted, size_t count, td_error *error);

/* These two go by the model's description. The caller keeps its own references. */
void interpreter_set_input(struct interpreter *interpreter, size_t index,
                           const struct held_tensor *input);
const struct held_tensor *interpreter_output(const struct interpreter *interpreter, size_t index);

/* Sets `job` to the next one, or to NULL once the outputs are there. */
bool interpreter_next(struct interpreter *interpreter, struct job **job, td_error *error);

/* Takes the results of that job. */
void interpreter_collect(struct interpreter *interpreter, struct job *job);

/* Takes a zeroed one too, and leaves it so. */
void interpreter_clear(struct interpreter *interpreter);
