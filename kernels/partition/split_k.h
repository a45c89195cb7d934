/* Plans and runs a grid of outputs that are each a reduction over K steps.
 *
 * An operator only computes one work item: a range of K for a box of outputs. If K is not split,
 * the item is final and writes the result. Otherwise items write partial results to the workspace,
 * and later phases merge those in the order of K and finish them:
 *
 *     not split:   run (final)
 *     split:       run (partial) -> merge -> finish
 *
 * By default the reduction is a sum of floats, and `finish` is its epilogue. */
#pragma once

#include "kernels/operator.h"
#include "kernels/partition/partition.h"

struct work_item {
    box box;
    range k;
    bool is_final;   /* `output` is the result, so the epilogue is due; otherwise it is a partial */
    element *output; /* for the box's first output; to be cast if that is no `element` */
    extents strides; /* of `output`, in outputs */
    int64_t offset;  /* the row-major index of that output in the grid */
    /* For `finish`, with a custom merge: the box's merged partials, which are consecutive. */
    void *partials;
    const void *const *inputs;
    const element *packed;
    element *scratch;
    const struct work *work;
};

/* Writes every output of the box, with bits that do not depend on the box. */
typedef void item_function(const void *state, const struct work_item *item);

/* Partial results for `count` consecutive outputs, from each of several splits in order. */
struct partials {
    const void *first;
    int64_t count, splits;
    int64_t stride; /* from one split to the next, in partials */
};

/* Writes `count` merged partials to `to`, which may be partials->first. */
typedef void merge_function(const void *state, void *to, const struct partials *partials);

/* Defines one for partials of `type`. The expression joins `total` with the `next` in the order of
 * K, and may use `state`. */
#define DEFINE_MERGE(name, type, ...)                                                \
    static void name(const void *state, void *to, const struct partials *partials) { \
        (void)state;                                                                 \
        const type *from = partials->first;                                          \
        for (int64_t i = 0; i < partials->count; i++) {                              \
            type total = from[i];                                                    \
            for (int64_t split = 1; split < partials->splits; split++) {             \
                type next = from[split * partials->stride + i];                      \
                total = __VA_ARGS__;                                                 \
            }                                                                        \
            ((type *)to)[i] = total;                                                 \
        }                                                                            \
    }

typedef struct {
    item_function *run;
    /* Called only if K was split, on boxes of any alignment that are consecutive in the grid. For a
     * sum it is optional, and applies the epilogue in place to `output`, which holds the totals.
     * With a custom merge, it writes `output` from `partials`. */
    item_function *finish;
    merge_function *merge; /* NULL for a sum */
    int64_t partial_bytes; /* of one output, with a custom merge */
    /* Optional: the result's strides along the grid's axes, if it is not dense in their order, as
     * with op_plan.strided_result. That of `columns` is 1. */
    extents (*result_strides)(const void *state, const struct work *work);
    /* No item is final: the merged partials are left at the start of the workspace, in row-major
     * order, for a later phase. `finish` is optional, and is always called, to rewrite them. */
    bool to_workspace;
    /* With op_plan.batch_invariant, K is split as for a grid of this shape, whatever the batch.
     * Axes left at 0 are the grid's own, but `images` is then 1. */
    extents nominal_shape;
} split_k_spec;

/* The FIRST_MEMBER of an operator's state. */
struct split_k {
    split_k_spec spec;
    struct partition partition, merging;
    int64_t result_bytes; /* of one output */
};

/* For partition_spec. Within a model the threads are awake, so short items are worth sharing. */
static inline double min_item_ns(const op_plan *plan) {
    return plan->relaxed_order ? 3000 : 0;
}

/* Only the default merge depends on the dtype, so the float32 build serves all but float64. */
#ifdef ELEMENT_IS_FLOAT64
#define SPLIT_K_BUILD PER_VARIANT(plan_split_k)
#else
#define SPLIT_K_BUILD PER_ISA(plan_split_k)
#endif

/* Comes after the result's shape, which is not empty, and after a phase that packs weights. It adds
 * up to three phases, and sets the workspace's size and the groups for streaming. */
void plan_split_k(struct split_k *split_k, op_plan *plan, const partition_spec *grid,
                  split_k_spec spec) SPLIT_K_BUILD;
