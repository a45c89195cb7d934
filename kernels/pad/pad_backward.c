#include "kernels/operator.h"
#include "kernels/pad/fold.h"
#include "kernels/pad/padding.h"

typedef struct {
    fold sums;
    sides pads;
    int mode;
} pad_backward;

static const arg_spec pad_backward_args[] = {
    ARG_IN(pad_backward, sums, grad, ARG_TENSOR, "the gradient of the padded planes", REQUIRED,
           .least_rank = 2),
    PAD_SIDES_ARG(pad_backward),
    PAD_MODE_ARG(pad_backward),
};

/* Adds a term for each run in `cells` of the padded axis. They come `repeats` times. */
static void add_terms(fold_axis *to, const pad_axis *axis, range cells, int64_t repeats) {
    pad_run run;
    for (int64_t cell = cells.first; cell < cells.last; cell += run.count) {
        run = pad_run_at(axis, cell, cells.last);
        if (run.source == PAD_NO_SOURCE)
            continue;
        int64_t end = run.source + run.step * (run.count - 1);
        to->terms[to->count++] =
            (fold_term){{smaller(run.source, end), larger(run.source, end) + 1},
                        run.step < 0 ? cell + run.count - 1 : cell,
                        run.step,
                        run.step == 0 ? (addends){run.count, 1} : (addends){repeats, axis->period}};
    }
}

/* Whole periods, what follows them and what comes before them: each has two runs at most. */
static void list_terms(fold_axis *to, const pad_axis *axis) {
    to->count = 0;
    if (axis->kept == 0)
        return;
    int64_t first = axis->before % axis->period, periods = (axis->length - first) / axis->period;
    if (periods > 0)
        add_terms(to, axis, (range){first, first + axis->period}, periods);
    add_terms(to, axis, (range){first + periods * axis->period, axis->length}, 1);
    add_terms(to, axis, (range){0, first}, 1);
}

static bool plan_pad_backward(void *state, op_plan *plan, td_error *error) {
    pad_backward *op = state;
    pair padded = plane_size(&op->sums.grad);
    pair size = {padded.height - op->pads.top - op->pads.bottom,
                 padded.width - op->pads.left - op->pads.right};
    if (size.height < 0 || size.width < 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "grad: the planes of %s are smaller than their pads",
                       td_shape_phrase(&op->sums.grad).string);
    padding map;
    if (!padding_fit(size, op->pads, (pad_mode)op->mode, &map, error))
        return false;
    list_terms(&op->sums.down, &map.down);
    list_terms(&op->sums.across, &map.across);
    return plan_fold(&op->sums, size, plan, error);
}

DEFINE_OPERATOR(pad_backward, pad_backward, pad_backward_args, plan_pad_backward,
                "The gradient of pad: each cell collects the gradients of its copies.");
