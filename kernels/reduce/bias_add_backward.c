#include "kernels/geometry/broadcast.h"
#include "kernels/operator.h"
#include "kernels/reduce/reduction.h"
#include "kernels/simd/shuffle.h"

typedef struct {
    td_tensor grad;
    integers shape;
    double scale;
    td_tensor accumulate;
    reduction sums;
    int64_t cells;
} bias_add_backward;

static const arg_spec bias_add_backward_args[] = {
    TENSOR_ARG(bias_add_backward, grad, "the gradient of bias_add's result"),
    ARG(bias_add_backward, shape, ARG_LIST, "the shape of the bias", REQUIRED),
    ARG(bias_add_backward, scale, ARG_FLOAT, "multiplies the bias's gradient", .fallback = 1),
    ARG(bias_add_backward, accumulate, ARG_TENSOR, "is added to the result, and has its shape",
        OPTIONAL),
};

/* This many terms are read side by side, which saves passes over their sum. */
enum { TERMS_AT_ONCE = 4 };

/* A long row is summed in several chains, which hides the latency of each addition. */
enum { LONG_ROW = 32 * LANES, CHAINS = 4, CHAINED_CELLS = CHAINS * LANES };

/* In scratch. A vector may reach past the cells that are in use. */
typedef struct {
    element cells[SPAN_CELLS + LANES];
} span_sum;

ALWAYS_INLINE void add_terms(element *sum, const element *const *restrict terms, int count,
                             int64_t cells) {
    int64_t i = 0;
    for (; i + LANES <= cells; i += LANES) {
        vec total = vec_load(terms[0] + i);
        UNROLL
        for (int term = 1; term < count; term++)
            total += vec_load(terms[term] + i);
        vec_store(sum + i, vec_load(sum + i) + total);
    }
    if (i == cells)
        return;
    vec total = vec_load(sum + i);
    for (int term = 0; term < count; term++)
        total += vec_load_first(terms[term] + i, cells - i);
    vec_store(sum + i, total);
}

ALWAYS_INLINE vec sum_run(const element *run, int64_t length) {
    vec chains[CHAINS] = {{0}};
    int64_t i = 0;
    for (; i + CHAINED_CELLS <= length; i += CHAINED_CELLS) {
        UNROLL
        for (int64_t chain = 0; chain < CHAINS; chain++)
            chains[chain] += vec_load(run + i + chain * LANES);
    }
    for (; i + LANES <= length; i += LANES)
        chains[0] += vec_load(run + i);
    chains[1] += vec_load_first(run + i, length - i);
    return (chains[0] + chains[1]) + (chains[2] + chains[3]);
}

/* Such rows are summed as they are read, so the sum of the terms has one vector for each. */
static bool has_long_rows(const reduction *sums) {
    return is_summed(&sums->iterator.axes[0]) && sums->iterator.axes[0].length >= LONG_ROW;
}

static void add_batch(const reduction *sums, element *sum, const element *const *terms, int count,
                      int64_t cells) {
    if (has_long_rows(sums)) {
        int64_t length = smaller(cells, sums->iterator.axes[0].length);
        for (int term = 0; term < count; term++) {
            element *to = sum;
            for (int64_t i = 0; i < cells; i += length, to += LANES)
                vec_store(to, vec_load(to) + sum_run(terms[term] + i, length));
        }
    } else if (count == TERMS_AT_ONCE) {
        add_terms(sum, terms, TERMS_AT_ONCE, cells);
    } else {
        for (int term = 0; term < count; term++)
            add_terms(sum, &terms[term], 1, cells);
    }
}

static void add_part(const bias_add_backward *op, const iterator_position *strip, int64_t part,
                     element *sum) {
    const reduction *sums = &op->sums;
    const element *grad = (const element *)op->grad.data + strip->offsets[0];
    iterator_position at = iterator_seek(&sums->terms, part * sums->part_terms);
    int64_t left = smaller(sums->part_terms, sums->term_count - part * sums->part_terms);
    const element *terms[TERMS_AT_ONCE];
    int count = 0;
    int64_t cells = 0;
    for (; left > 0; left--, iterator_advance(&sums->terms, &at, 0, 1)) {
        int64_t next_cells =
            span_steps(sums, strip->offsets[1] + at.offsets[1]) * sums->span.step_elements;
        if (count == TERMS_AT_ONCE || next_cells != cells) {
            add_batch(sums, sum, terms, count, cells);
            count = 0;
        }
        terms[count++] = grad + at.offsets[0];
        cells = next_cells;
    }
    add_batch(sums, sum, terms, count, cells);
}

/* Sums each of `rows` rows into one cell. */
static void fold_rows(element *to, const element *from, int64_t rows, int64_t length) {
    int64_t whole = (length - 1) / LANES * LANES;
    mask tail = mask_first(length - whole);
    for (int64_t row = 0; row < rows; row++, from += length) {
        vec even = (vec)((mask)vec_load(from + whole) & tail), odd = {0};
        int64_t i = 0;
        for (; i + LANES < whole; i += LANES + LANES) {
            even += vec_load(from + i);
            odd += vec_load(from + i + LANES);
        }
        if (i < whole)
            odd += vec_load(from + i);
        to[row] = vec_sum(even + odd);
    }
}

/* Sums `length` runs of `cells` into one, by adding the second half of them to the first. */
static void fold_runs(element *to, element *from, int64_t length, int64_t cells) {
    for (; length > 1; length -= length / 2) {
        const element *upper = from + (length - length / 2) * cells;
        add_terms(from, &upper, 1, length / 2 * cells);
    }
    for (int64_t i = 0; i < cells; i += LANES)
        vec_store(to + i, vec_load(from + i));
}

/* Folds the summed axes of a span, from the outermost in, each into the next buffer. */
static const element *fold_span(const reduction *sums, const int64_t *lengths, span_sum *buffer,
                                int64_t *cells) {
    int64_t outer = 1, inner = *cells;
    for (int axis = sums->span.axis; axis >= 0; axis--) {
        int64_t length = lengths[axis];
        inner /= length;
        if (!is_summed(&sums->iterator.axes[axis])) {
            outer *= length;
            continue;
        }
        element *from = buffer->cells, *to = (++buffer)->cells;
        if (inner == 1) {
            fold_rows(to, from, outer, length);
            continue;
        }
        for (int64_t i = 0; i < outer; i++)
            fold_runs(to + i * inner, from + i * length * inner, length, inner);
    }
    *cells = outer;
    return buffer->cells;
}

/* Leaves a part's sums for a strip in scratch, and says how many they are. */
static const element *sum_part(const bias_add_backward *op, int64_t strip, int64_t part,
                               span_sum *buffers, int64_t *cells) {
    const reduction *sums = &op->sums;
    iterator_position at = iterator_seek(&sums->strips, strip);
    int64_t lengths[TD_MAX_RANK];
    *cells = 1;
    for (int axis = 0; axis <= sums->span.axis; axis++) {
        if (axis == 0 && has_long_rows(sums))
            lengths[axis] = LANES;
        else if (axis == sums->span.axis)
            lengths[axis] = span_steps(sums, at.offsets[1]);
        else
            lengths[axis] = sums->iterator.axes[axis].length;
        *cells *= lengths[axis];
    }
    memset(buffers->cells, 0, (size_t)(*cells + LANES) * ELEMENT_BYTES);
    add_part(op, &at, part, buffers->cells);
    return fold_span(sums, lengths, buffers, cells);
}

/* One vector of the result, or the first `count` lanes of one. Parts are added in float64. */
ALWAYS_INLINE vec finish_lanes(const bias_add_backward *op, const element *sums, int64_t cell,
                               int64_t count) {
    double totals[LANES] = {0};
    for (int64_t part = 0; part < op->sums.parts; part++) {
        vec sum = vec_load_up_to(sums + part * op->cells, count);
        for (int lane = 0; lane < LANES; lane++)
            totals[lane] += sum[lane];
    }
    vec y = op->accumulate.dtype
                ? vec_load_up_to((const element *)op->accumulate.data + cell, count)
                : vec_splat(0);
    for (int lane = 0; lane < LANES; lane++)
        y[lane] = (element)(y[lane] + op->scale * totals[lane]);
    return vec_plain_nan(y);
}

static void finish(const bias_add_backward *op, element *y, const element *sums, int64_t start,
                   int64_t count) {
    bool only_copies = op->sums.parts == 1 && op->scale == 1 && !op->accumulate.dtype;
    if (only_copies) {
        memcpy(y, sums, (size_t)count * ELEMENT_BYTES);
        return;
    }
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(y + i, finish_lanes(op, sums + i, start + i, LANES));
    if (i < count)
        vec_store_first(y + i, finish_lanes(op, sums + i, start + i, count - i), count - i);
}

/* With one part, an item's sums are final. */
static void sum_parts(const void *state, const struct work *work) {
    const bias_add_backward *op = state;
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t strip = item % op->sums.strip_count, part = item / op->sums.strip_count;
        int64_t start = strip_start(&op->sums, strip), count;
        const element *sums = sum_part(op, strip, part, work->scratch, &count);
        if (op->sums.parts == 1)
            finish(op, work_output(work, start), sums, start, count);
        else
            memcpy((element *)work->workspace + part * op->cells + start, sums,
                   (size_t)count * ELEMENT_BYTES);
    }
}

/* An empty gradient has no parts, and so no workspace to point into. */
static void finish_tile(const void *state, const struct tile *tile) {
    const bias_add_backward *op = state;
    const element *sums =
        op->sums.parts > 0 ? (const element *)tile->workspace + tile->start : tile->output;
    finish(op, tile->output, sums, tile->start, tile->count);
}

static int64_t group_start(const void *state, int64_t group) {
    return strip_start(&((const bias_add_backward *)state)->sums, group);
}

static bool plan_bias_add_backward(void *state, op_plan *plan, td_error *error) {
    bias_add_backward *op = state;
    td_tensor aligned;
    if (!plan_shape(plan, &op->grad, 0, op->shape, error) ||
        !align_bias("shape", &plan->results[0], &op->grad, &aligned, error) ||
        (op->accumulate.dtype &&
         !require_shape("accumulate", &op->accumulate, &plan->results[0], error)))
        return false;
    op->cells = td_tensor_count(&plan->results[0]);
    int64_t inputs = td_tensor_count(&op->grad);
    if (inputs > 0) {
        op->sums = reduction_of(&op->grad, &aligned);
        int64_t items = op->sums.strip_count * op->sums.parts;
        double ns =
            0.02 * ELEMENT_BYTES * (double)inputs + 0.4 * (double)(op->cells * op->sums.parts);
        plan_phase(plan, sum_parts, items, ns / (double)items);
    }
    if (op->sums.parts == 1) {
        plan->groups.items = 1;
        plan->groups.start = group_start;
    } else {
        plan->workspace_bytes = op->sums.parts * op->cells * ELEMENT_BYTES;
        plan_tiles(plan, (tiling){finish_tile, .element_ns = 0.3 * (double)(op->sums.parts + 1)});
    }
    return true;
}

DEFINE_OPERATOR(
    bias_add_backward, bias_add_backward, bias_add_backward_args, plan_bias_add_backward,
    "accumulate + scale * the gradient of bias_add's bias. That of its x is grad itself.");
