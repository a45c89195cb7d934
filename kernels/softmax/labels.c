#include "kernels/softmax/labels.h"

#include <inttypes.h>
#include <math.h>

/* The client may be changing a label, so each is loaded once, and checked where it is used. */
static bool read_label(const logits *op, int64_t row, int64_t *label, td_error *error) {
    typedef int64_t any_int64 __attribute__((aligned(1)));
    *label = ((const volatile any_int64 *)op->labels.data)[row];
    return (*label >= 0 && *label < op->shape.length) ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "labels: expected 0 to %" PRId64 ", got %" PRId64 " at index %" PRId64,
                   op->shape.length - 1, *label, row);
}

void check_labels(const void *state, const struct work *work) {
    int64_t row = work->first, label;
    while (row < work->last && read_label(state, row, &label, work->error))
        row++;
}

bool check_labelled(logits *op, td_error *error) {
    if (op->x.rank != 2 || td_tensor_count(&op->x) == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: expected [N, K], with neither empty; got %s",
                       td_shape_phrase(&op->x).string);
    op->axis = 1;
    return require_shape("labels", &op->labels, &(td_tensor){.rank = 1, .shape = {op->x.shape[0]}},
                         error);
}

/* A sum is at most 2^40, so a float64 holds the product of several, and they share a logarithm. */
double sum_losses(const logits *op, const struct work *work, range rows) {
    enum { SHARING = 16 };
    buffers at = buffers_in(work->scratch);
    double total = 0;
    for (int64_t first = rows.first; first < rows.last; first += op->block.outer) {
        int64_t count = smaller(op->block.outer, rows.last - first), label;
        measure_lines(op, work, at, (piece){{first, 0, 0}, {count, 0, 1}});
        const element *x = (const element *)op->x.data + first * op->shape.length;
        for (int64_t row = 0; row < count;) {
            double product = 1, margins = 0;
            for (int64_t end = smaller(row + SHARING, count); row < end; row++) {
                if (!read_label(op, first + row, &label, work->error))
                    return 0;
                product *= at.sums[row];
                margins += (double)at.maxima[row] - x[row * op->shape.length + label];
            }
            total += log(product) + margins;
        }
    }
    return total;
}

bool subtract_labels(const logits *op, piece part, element *exponentials, element *sums,
                     td_error *error) {
    for (int64_t row = 0, label; row < part.size.outer; row++) {
        if (!read_label(op, part.first.outer + row, &label, error))
            return false;
        int64_t column = label - part.first.length;
        if (column >= 0 && column < part.size.length)
            exponentials[op->turned ? column * part.size.outer + row
                                    : row * part.size.length + column] -= sums[row];
        sums[row] *= (element)op->shape.outer;
    }
    return true;
}
