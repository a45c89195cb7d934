#include "kernels/reduce/reduction.h"

#include "kernels/geometry/broadcast.h"

/* Parts are as short as gives every thread work, but long enough to be worth storing. Their limit
 * bounds both an item's time and the rounding of a sum. */
enum { ENOUGH_ITEMS = 32, FEWEST_TERMS = 16, MOST_TERMS = 256 };

reduction reduction_of(const td_tensor *input, const td_tensor *result) {
    reduction sums = {.iterator = broadcast_iterator(input, input, result),
                      .strips = iterator_start(),
                      .terms = iterator_start()};
    sums.span = iterator_block_within(&sums.iterator, SPAN_CELLS);
    const iterator_axis *cut = &sums.iterator.axes[sums.span.axis];
    iterator_axis spans = {divide_up(cut->length, sums.span.steps),
                           {sums.span.steps * sums.span.step_elements, sums.span.steps}};

    /* Strips follow the result's order. Terms have their shorter spans last. */
    if (!is_summed(cut))
        iterator_extend(&sums.strips, spans);
    for (int i = sums.span.axis + 1; i < sums.iterator.rank; i++) {
        const iterator_axis *axis = &sums.iterator.axes[i];
        iterator_extend(is_summed(axis) ? &sums.terms : &sums.strips,
                        (iterator_axis){axis->length, {axis->strides[0]}});
    }
    if (is_summed(cut))
        iterator_extend(&sums.terms, spans);

    sums.strip_count = iterator_count(&sums.strips);
    sums.term_count = iterator_count(&sums.terms);
    sums.part_terms =
        clamp(sums.strip_count * sums.term_count / ENOUGH_ITEMS, FEWEST_TERMS, MOST_TERMS);
    sums.parts = divide_up(sums.term_count, sums.part_terms);
    sums.part_terms = divide_up(sums.term_count, sums.parts);
    return sums;
}

int64_t strip_start(const reduction *sums, int64_t strip) {
    return iterator_seek(&sums->iterator, iterator_seek(&sums->strips, strip).offsets[0])
        .offsets[1];
}
