#include "kernels/operator.h"
#include "kernels/pad/copy_gradient.h"
#include "kernels/pad/padding.h"

struct pad_backward {
    struct copy_gradient sums;
    sides pads;
    int mode;
};

static const arg_spec pad_backward_args[] = {
    ARG_IN(struct pad_backward, sums, grad, ARG_TENSOR, "the gradient of the padded planes",
           REQUIRED, .least_rank = 2),
    PAD_SIDES_ARG(struct pad_backward),
    PAD_MODE_ARG(struct pad_backward),
};

/* Adds the runs within `indices` of the padded axis, each of which recurs `repeats` times. */
static void add_runs(struct copied_axis *to, const struct pad_axis *axis, range indices,
                     int64_t repeats) {
    pad_run run;
    for (int64_t index = indices.first; index < indices.last; index += run.count) {
        run = pad_run_at(axis, index, indices.last);
        if (run.source == PAD_NO_SOURCE)
            continue;
        int64_t end = run.source + run.stride * (run.count - 1);
        to->runs[to->count++] = (copied_run){
            {smaller(run.source, end), larger(run.source, end) + 1},
            run.stride < 0 ? index + run.count - 1 : index,
            run.stride,
            run.stride == 0 ? (addends){run.count, 1} : (addends){repeats, axis->period}};
    }
}

/* Whole periods, what follows them and what comes before them: each has two runs at most. */
static void list_runs(struct copied_axis *to, const struct pad_axis *axis) {
    to->count = 0;
    if (axis->kept == 0)
        return;
    int64_t first = axis->before % axis->period, periods = (axis->length - first) / axis->period;
    if (periods > 0)
        add_runs(to, axis, (range){first, first + axis->period}, periods);
    add_runs(to, axis, (range){first + periods * axis->period, axis->length}, 1);
    add_runs(to, axis, (range){0, first}, 1);
}

static bool plan_pad_backward(void *state, op_plan *plan, td_error *error) {
    struct pad_backward *op = state;
    pair padded = plane_size(&op->sums.grad);
    pair size = {padded.height - op->pads.top - op->pads.bottom,
                 padded.width - op->pads.left - op->pads.right};
    if (size.height < 0 || size.width < 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "grad: the planes of %s are smaller than their pads",
                       td_shape_phrase(&op->sums.grad).string);
    struct padding map;
    if (!padding_fit(size, op->pads, (pad_mode)op->mode, &map, error))
        return false;
    list_runs(&op->sums.down, &map.down);
    list_runs(&op->sums.across, &map.across);
    return plan_copy_gradient(FIRST_MEMBER(op, sums), size, plan, error);
}

DEFINE_OPERATOR(pad_backward, struct pad_backward, pad_backward_args, plan_pad_backward,
                "The gradient of pad: each element collects the gradients of its copies.");
