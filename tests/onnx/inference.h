/* Running a model on the calling thread, with all of its memory counted. */
#pragma once

#include "graph/onnx/reshape.h"
#include "tests/onnx/script.h"

/* Start one as {COUNTING_ALLOCATOR, limit}. */
struct counting_allocator {
    struct allocator allocator;
    size_t limit;
    size_t failing; /* the number of the one block to refuse, from 1; or 0 */
    size_t blocks, bytes, peak_bytes;
};

void *counting_take(struct allocator *allocator, size_t bytes);
void counting_release(struct allocator *allocator, void *block, size_t bytes);

/* clang-format off */
#define COUNTING_ALLOCATOR {counting_take, counting_release}
/* clang-format on */

struct inference {
    struct allocator *allocator;
    const td_tensor *inputs;
    const size_t *wanted; /* NULL for all outputs */
    size_t wanted_count;
    unsigned disabled_passes;
    bool batch_invariant;
    struct model_template *template; /* to plan from; where it does not serve, that is not_found */
    struct model_template **new_template; /* where to put one; may be NULL */
    double longest_ns; /* a plan that would take longer is too_large; 0 for no limit */

    /* inference_run fills in the rest. */
    td_tensor outputs[MAX_SCRIPT_TENSORS];
    size_t output_count;
    td_phrase steps; /* their operators, as "conv_nhwc, add" */
    td_error error;
};

/* For a model with at most MAX_SCRIPT_TENSORS inputs and outputs. Either way, call inference_free.
 */
bool inference_run(struct inference *inference, const struct model *model);
void inference_free(struct inference *inference);

struct model *load_script(const struct script *script, struct allocator *allocator,
                          td_error *error);
