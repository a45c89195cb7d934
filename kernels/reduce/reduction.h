/* How to sum a tensor over the axes along which a smaller one broadcasts, reading it in long runs
 * whichever those axes are.
 *
 * A span is a run of the input: some inner axes whole, and some steps along the next. The result is
 * cut into strips. Each is made by adding up its spans, called terms, element by element, and then
 * folding the summed axes that lie within a span. Many terms are split into parts. */
#pragma once

#include "kernels/geometry/iterator.h"

enum { SPAN_CELLS = 4096 };

typedef struct {
    struct iterator iterator; /* over the input; operand 1 is the result */
    iterator_block span;
    /* Operand 0 is a span's offset in the input, and operand 1 its first step along span.axis. */
    struct iterator strips, terms;
    int64_t strip_count, term_count, part_terms, parts;
} reduction;

/* The input is not empty. */
reduction reduction_of(const td_tensor *input, const td_tensor *result);

static inline bool is_summed(const iterator_axis *axis) {
    return axis->strides[1] == 0;
}

/* The steps in a span that starts at step `first`. */
static inline int64_t span_steps(const reduction *sums, int64_t first) {
    return smaller(sums->span.steps, sums->iterator.axes[sums->span.axis].length - first);
}

/* A strip's first cell in the result. */
int64_t strip_start(const reduction *sums, int64_t strip);
