#include "kernels/reduce/reduction.h"

#include "kernels/geometry/broadcast.h"

/* Parts are as short as gives every thread work, but long enough to be worth storing. Their limit
 * bounds both an item's time and the rounding of a sum. */
enum { ENOUGH_ITEMS = 32, FEWEST_TERMS = 16, MOST_TERMS = 256 };

reduction reduction_of(const td_tensor *input, const td_tensor *result) {
    reduction sums = {.path = broadcast_walk(input, input, result),
                      .strips = walk_start(),
                      .terms = walk_start()};
    sums.span = walk_block_within(&sums.path, SPAN_CELLS);
    const walk_axis *cut = &sums.path.axes[sums.span.axis];
    walk_axis spans = {divide_up(cut->length, sums.span.steps),
                       {sums.span.steps * sums.span.step_cells, sums.span.steps}};

    /* Strips follow the result's order. Terms have their shorter spans last. */
    if (!is_summed(cut))
        walk_extend(&sums.strips, spans);
    for (int i = sums.span.axis + 1; i < sums.path.rank; i++) {
        const walk_axis *axis = &sums.path.axes[i];
        walk_extend(is_summed(axis) ? &sums.terms : &sums.strips,
                    (walk_axis){axis->length, {axis->strides[0]}});
    }
    if (is_summed(cut))
        walk_extend(&sums.terms, spans);

    sums.strip_count = walk_count(&sums.strips);
    sums.term_count = walk_count(&sums.terms);
    sums.part_terms =
        clamp(sums.strip_count * sums.term_count / ENOUGH_ITEMS, FEWEST_TERMS, MOST_TERMS);
    sums.parts = divide_up(sums.term_count, sums.part_terms);
    sums.part_terms = divide_up(sums.term_count, sums.parts);
    return sums;
}

int64_t strip_start(const reduction *sums, int64_t strip) {
    return walk_seek(&sums->path, walk_seek(&sums->strips, strip).offsets[0]).offsets[1];
}
