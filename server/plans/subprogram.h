/* The programs that a dynamic one is run as: some of its steps, or one piece of a model. Each is an
 * ordinary program, whose operands the caller supplies. For the loop thread only. */
#pragma once

#include "server/plans/build.h"

/* A number for each tensor of a program: first its operands, and then each step's results. */
struct tensor_numbers {
    const plan_key *key;
    size_t count;
    size_t *firsts;       /* of each step, and then `count` */
    size_t *last_readers; /* for each tensor, a step; the response comes after the last step */
    /* For each operand: itself while it is to be read with its strides, and otherwise NULL. */
    const struct operand **strided;

    size_t *operands; /* the tensor that each operand of the newest subprogram is */
    size_t *places;   /* the reverse, counted from 1, while that is being made */
};

bool number_tensors(struct tensor_numbers *numbers, const plan_key *key, struct arena *arena,
                    td_error *error);

static inline size_t tensor_number(const struct tensor_numbers *numbers, reference source) {
    return source.index + (source.step == AN_OPERAND ? 0 : numbers->firsts[source.step]);
}

/* The steps from `first` to `end` - 1, which give `outputs` in blocks. If that is NULL, they are
 * the last steps, and deliver the results of the whole program. NULL on failure. */
struct program *program_of_steps(struct tensor_numbers *numbers, size_t first, size_t end,
                                 const reference *outputs, size_t output_count, td_error *error);

/* Gives in blocks those outputs of the piece that are numbered `wanted`. `whole` has the model as
 * step number `step`. NULL on failure. */
struct program *program_of_piece(const struct program *whole, size_t step,
                                 const struct model *piece, const size_t *wanted, size_t count,
                                 td_error *error);
