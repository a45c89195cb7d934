/* cross_entropy and its gradient.
 *
 * A row's `sum` leaves out the label's own exponential. Where the label wins by a wide margin, that
 * is 1 and the others are tiny, and both the loss and the gradient depend on their digits. */
#include "kernels/softmax/exponentials.h"
#include "kernels/unaligned.h"

#include <math.h>

struct cross_entropy {
    struct normalization normalization;
    td_tensor x, labels;
};

static const arg_spec cross_entropy_args[] = {
    TENSOR_ARG(struct cross_entropy, x, "the logits, [N, K]"),
    TENSOR_ARG(struct cross_entropy, labels, "each row's class, [N], from 0 to K - 1",
               .dtype = TD_INT64),
};

/* The client may be changing a label, so it is checked each time that it is loaded. A bad one sets
 * the error, and is taken as 0. */
static int64_t read_label(const struct cross_entropy *op, const struct work *work, int64_t row) {
    int64_t label = ((const volatile any_int64 *)work->inputs[1])[row];
    if (label >= 0 && label < op->x.shape[1])
        return label;
    if (work->error->code == TD_OK)
        td_error_set(work->error, TD_INVALID_ARGUMENT,
                     "labels: expected 0 to %" PRId64 ", got %" PRId64 " at index %" PRId64,
                     op->x.shape[1] - 1, label, row);
    return 0;
}

/* Reads the labels of up to LANES rows, and returns their logits. */
static vec read_label_logits(const struct cross_entropy *op, const struct work *work, int64_t first,
                             int64_t count, int64_t *labels) {
    const element *x = work->inputs[0];
    vec logits = {0};
    for (int64_t i = 0; i < count; i++) {
        labels[i] = read_label(op, work, first + i);
        logits[i] = x[(first + i) * op->x.shape[1] + labels[i]];
    }
    return logits;
}

/* `offset` is the label's step within the block, which is short enough for that to be exact. */
ALWAYS_INLINE vec exponential_but_label(pass_operands in) {
    vec steps = __builtin_convertvector(
        (in.count ? lane_numbers() : (mask){0}) + (lane_integer)in.step, vec);
    return vec_select((mask)(steps == in.offset), vec_splat(0), exponential(in));
}

static void sum_other_exponentials(const void *state, struct line_block *block) {
    for (int64_t row = 0; row < block->lines; row++)
        block->stats->offset[row] =
            (element)(read_label(state, block->work, block->first_line + row) - block->first_step);
    find_maxima(block);
    reduce_lines(block, exponential_but_label, vec_plus, 0, PASS_PREFETCHES, true,
                 block->stats->sum);
}

/* The total loss of up to LANES rows. They share a logarithm: a float64 holds the product of their
 * sums, which are at most 2^40 each. The product is kept less 1, so as not to round small losses.
 */
static double sum_losses(const struct cross_entropy *op, const struct work *work, int64_t first,
                         int64_t count, vec maxima, vec sums) {
    int64_t labels[LANES];
    vec logits = read_label_logits(op, work, first, count, labels);
    vec own = vec_exp_nonpositive(logits - maxima);
    double product = 0, margins = 0;
    for (int64_t i = 0; i < count; i++) {
        double excess = ((double)own[i] - 1) + sums[i];
        product += excess + product * excess;
        margins += (double)maxima[i] - logits[i];
    }
    return log1p(product) + margins;
}

static void write_mean(const struct cross_entropy *op, element *output, double total) {
    *output = vec_plain_nan(vec_splat((element)(total / (double)op->x.shape[0])))[0];
}

static void sum_short_rows(const void *state, const struct work_item *item) {
    const struct cross_entropy *op = state;
    const struct lines *lines = &op->normalization.lines;
    struct block_cursor cursor;
    struct line_block *block = &cursor.block;
    box rows = {.images = item->k, .rows = {0, lines->length}, .columns = {0, 1}};
    double total = 0;
    start_blocks(&cursor, lines, choose_packing(&op->normalization), rows, item->work);
    while (next_line_block(&cursor)) {
        sum_other_exponentials(op, block);
        for (int64_t i = 0; i < block->lines; i += LANES)
            total +=
                sum_losses(op, item->work, block->first_line + i, smaller(block->lines - i, LANES),
                           vec_load(block->stats->pivot + i), vec_load(block->stats->sum + i));
    }
    if (item->is_final)
        write_mean(op, item->output, total);
    else
        *(double *)item->output = total;
}

DEFINE_MERGE(merge_losses, double, total + next)

static void finish_loss(const void *state, const struct work_item *item) {
    write_mean(state, item->output, *(const double *)item->partials);
}

static double rows_ns(const void *state, const extents *size, int64_t k) {
    (void)size;
    int64_t vectors = divide_up(((const struct cross_entropy *)state)->x.shape[1], LANES);
    return 100 + (double)k * (double)(8 + vectors * SOFTMAX_VECTOR_NS);
}

/* One item is enough here: it takes a millisecond for tens of gigabytes of logits. */
static void sum_long_rows(const void *state, const struct work *work) {
    const struct cross_entropy *op = state;
    const line_summary *summaries = work->workspace;
    double total = 0;
    for (int64_t first = 0; first < op->x.shape[0]; first += LANES) {
        int64_t count = smaller(op->x.shape[0] - first, LANES);
        vec maxima = {0}, sums = {0};
        for (int64_t i = 0; i < count; i++) {
            maxima[i] = (element)summaries[first + i].pivot;
            sums[i] = (element)summaries[first + i].sum;
        }
        total += sum_losses(op, work, first, count, maxima, sums);
    }
    write_mean(op, work->output, total);
}

/* (softmax - 1 at the label) / N. */
static void map_gradient(const void *state, struct line_block *block) {
    const struct cross_entropy *op = state;
    struct line_stats *stats = block->stats;
    int64_t labels[MAX_BLOCK_COLUMNS];
    for (int64_t i = 0; i < block->lines; i += LANES) {
        vec logits = read_label_logits(op, block->work, block->first_line + i,
                                       smaller(block->lines - i, LANES), labels + i);
        vec own = vec_exp_nonpositive(logits - vec_load(stats->pivot + i));
        vec_store(stats->scale + i, (vec_load(stats->sum + i) + own) * (element)op->x.shape[0]);
    }
    divide_exponentials(&op->normalization, block);
    for (int64_t row = 0; row < block->lines; row++) {
        int64_t step = labels[row] - block->first_step;
        int64_t at =
            block->is_columns ? step * block->y_stride + row : row * block->y_stride + step;
        if (step >= 0 && step < block->length)
            block->y[at] = (0 - stats->sum[row]) / stats->scale[row];
    }
}

static void check_labels(const void *state, const struct work *work) {
    for (int64_t row = work->first; row < work->last; row++)
        read_label(state, work, row);
}

static bool plan_rows(struct cross_entropy *op, op_plan *plan, td_error *error) {
    if (op->x.rank != 2 || td_tensor_count(&op->x) == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: expected [N, K], with neither empty; got %s",
                       td_shape_phrase(&op->x).string);
    op->normalization.lines = plan_lines(plan, 1, 2);
    op->normalization.kernel =
        (line_kernel){sum_other_exponentials, map_gradient, merge_exponentials, SOFTMAX_VECTOR_NS};
    return require_shape("labels", &op->labels, &(td_tensor){.rank = 1, .shape = {op->x.shape[0]}},
                         error);
}

static bool plan_cross_entropy(void *state, op_plan *plan, td_error *error) {
    struct cross_entropy *op = state;
    if (!plan_rows(op, plan, error))
        return false;
    if (lines_fit_in_cache(&op->normalization.lines)) {
        partition_spec grid = {.shape = {{1, 1, 1, 1, 1}}, .k = op->x.shape[0], .cost = rows_ns};
        plan_split_k(FIRST_MEMBER(op, normalization.split_k), plan, &grid,
                     (split_k_spec){sum_short_rows, finish_loss, merge_losses, sizeof(double)});
    } else {
        plan_summaries(FIRST_MEMBER(op, normalization), plan);
        plan_phase(plan, sum_long_rows, 1, 20 * (double)op->x.shape[0]);
    }
    return true;
}

static bool plan_cross_entropy_backward(void *state, op_plan *plan, td_error *error) {
    struct cross_entropy *op = state;
    if (!plan_rows(op, plan, error))
        return false;
    plan_same_shape(plan, &op->x);
    /* Once a result has begun to stream, it is too late to refuse the call. */
    if (plan->streamed)
        plan_phase(plan, check_labels, op->x.shape[0], 0.5);
    plan_normalization(FIRST_MEMBER(op, normalization), plan);
    return true;
}

DEFINE_OPERATOR(cross_entropy, struct cross_entropy, cross_entropy_args, plan_cross_entropy,
                "The mean over the rows of x of -log(softmax(x)) at each row's label.");
DEFINE_OPERATOR(cross_entropy_backward, struct cross_entropy, cross_entropy_args,
                plan_cross_entropy_backward,
                "The gradient of cross_entropy: softmax(x), less 1 at each label, divided by N.");
