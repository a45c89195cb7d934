/* Plans and runs an operator that summarises each line of its input, and then maps the line's
 * elements with that summary: the norms, and softmax.
 *
 * A line that fits in the cache is summarised and mapped in one go. A longer one is first
 * summarised by a split reduction, and a last phase maps it. */
#pragma once

#include "kernels/norm/block_cursor.h"
#include "kernels/partition/split_k.h"

/* `count` elements of a line, measured from a pivot that is one of them or close to them. What
 * `offset` and `sum` mean is up to the kernel. */
typedef struct {
    double pivot, offset, sum, count;
} line_summary;

typedef struct {
    block_function *summarise; /* fills in the block's pivots, offsets and sums */
    block_function *map;       /* writes the result, given those of the whole lines */
    line_summary (*merge)(line_summary a, line_summary b);
    double vector_ns; /* for both passes */
    bool needs_rows;  /* rows must not be packed as columns */
} line_kernel;

/* The FIRST_MEMBER of an operator's state. */
struct normalization {
    struct split_k split_k;
    struct lines lines;
    line_kernel kernel;
    double eps;                 /* a norm's argument */
    bool has_summaries;         /* one for each line, at the start of the workspace */
    bool recomputes;            /* items map part of a line, but summarise all of it */
    struct partition partition; /* of the last phase */
};

bool lines_fit_in_cache(const struct lines *lines) PER_VARIANT(lines_fit_in_cache);

line_packing choose_packing(const struct normalization *normalization) PER_VARIANT(choose_packing);

/* These two need `lines`, `kernel` and the result's shape. */

/* Plans the phases that leave the summaries in the workspace. */
void plan_summaries(struct normalization *normalization, op_plan *plan) PER_VARIANT(plan_summaries);

/* Plans the rest, with summaries first if the lines need them and there are none yet. The result
 * is dense as [outer][length][inner]. */
void plan_normalization(struct normalization *normalization, op_plan *plan)
    PER_VARIANT(plan_normalization);
