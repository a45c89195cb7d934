#include "kernels/reduce/reduction.h"

#include "kernels/reduce/vectors.h"
#include "kernels/simd/overflow.h"

enum {
    MAX_WIDTH = 8192 / ELEMENT_BYTES, /* of the totals, which stay in the first-level cache */
    MIN_WIDTH = 4 * LANES,
    MAX_ROW = 256 * LANES, /* a longer row is part of K */
    MAX_ROWS = 256,        /* in a box, where they are reduced first */
    MAX_ROW_AFTER_K = 8 * LANES,
    BLOCK_STEPS = 128, /* are taken one after another; blocks are then merged pairwise */
};

void copy_totals(const void *state, const struct reduced_run *run) {
    (void)state;
    const element *from = run->totals;
    element *to = run->output;
    int64_t i = 0, count = run->count;
    for (; i + LANES <= count; i += LANES)
        vec_store(to + i, vec_canonical(vec_load(from + i)));
    vec_store_first(to + i, vec_canonical(vec_load_first(from + i, count - i)), count - i);
}

/* For these two, integers are left to take_wide_totals. */
void divide_totals(const void *state, const struct reduced_run *run) {
    element size = (element)((const struct reduction *)state)->set_size;
    for (int64_t i = 0; IS_FLOAT && i < run->count; i += LANES) {
        vec means = vec_load_up_to(run->totals + i, run->count - i) / size;
        vec_store_up_to(run->output + i, vec_canonical(means), run->count - i);
    }
}

void root_totals(const void *state, const struct reduced_run *run) {
    (void)state, (void)run;
#ifdef ELEMENT_IS_FLOAT
    for (int64_t i = 0; i < run->count; i += LANES) {
        vec roots = vec_sqrt(vec_load_up_to(run->totals + i, run->count - i));
        vec_store_up_to(run->output + i, vec_plain_nan(roots), run->count - i);
    }
#endif
}

/* The room for some totals in scratch, which ends on a whole vector. */
static int64_t padded(int64_t count) {
    return (count + LANES + LANES - 1) & -LANES;
}

static void merge_totals(reducer kind, element *totals, const element *others, int64_t count) {
    accumulate_columns(merger_of(kind), totals, &(struct strided_rows){others, 1, count, 0});
}

/* Takes in some steps along the innermost axis of K. */
static void reduce_steps(const struct reduction *reduction, element *totals, const element *x,
                         int64_t width, int64_t steps) {
    if (reduction->rows_first) {
        element row_totals[MAX_ROWS + LANES];
        for (int64_t step = 0; step < steps; step++) {
            struct strided_rows rows = {x + step * reduction->k.axes[0].strides[0], width,
                                        reduction->row, reduction->column_stride};
            reduce_rows(reduction->kind, row_totals, &rows);
            merge_totals(reduction->kind, totals, row_totals, width);
        }
        return;
    }
    int64_t wide_steps = steps >> reduction->widening, factor = INT64_C(1) << reduction->widening;
    struct strided_rows rows = {x, wide_steps, width * factor,
                                reduction->k.axes[0].strides[0] * factor};
    accumulate_columns(reduction->kind, totals, &rows);
    int64_t rest = steps - wide_steps * factor;
    if (rest > 0)
        accumulate_columns(
            reduction->kind, totals,
            &(struct strided_rows){x + wide_steps * rows.stride, 1, rest * width, 0});
}

static void reduce_block(const struct reduction *reduction, element *totals, const element *x,
                         int64_t width, range k) {
    const iterator_axis *axis = &reduction->k.axes[0];
    clear_totals(reduction->kind, totals, width << reduction->widening);
    if (length_of(k) > 0 && k.last <= axis->length) {
        reduce_steps(reduction, totals, x + k.first * axis->strides[0], width, length_of(k));
        return;
    }
    iterator_position at = iterator_seek(&reduction->k, k.first);
    for (int64_t left = length_of(k), steps; left > 0; left -= steps) {
        steps = smaller(left, axis->length - at.index[0]);
        reduce_steps(reduction, totals, x + at.offsets[0], width, steps);
        iterator_advance(&reduction->k, &at, 0, steps);
    }
}

/* Each level of the recursion takes the scratch that follows `totals`. */
static void reduce_pairwise(const struct reduction *reduction, element *totals, const element *x,
                            int64_t width, range k) {
    int64_t block = (int64_t)BLOCK_STEPS << reduction->widening;
    if (length_of(k) <= block) {
        reduce_block(reduction, totals, x, width, k);
        return;
    }
    int64_t middle = k.first + round_up(length_of(k) / 2, block);
    element *others = totals + padded(width << reduction->widening);
    reduce_pairwise(reduction, totals, x, width, (range){k.first, middle});
    reduce_pairwise(reduction, others, x, width, (range){middle, k.last});
    merge_totals(reduction->kind, totals, others, width << reduction->widening);
}

/* Returns the totals of some columns, in scratch. */
static const element *reduce_columns(const struct reduction *reduction, const element *x,
                                     int64_t columns, const struct work_item *item) {
    element *totals = item->scratch;
    struct strided_rows rows = {x, columns, reduction->row, reduction->column_stride};
    if (reduction->rows_first) {
        reduce_pairwise(reduction, totals, x, columns, item->k);
        return totals;
    }
    int64_t width = columns * reduction->row, wide = width << reduction->widening;
    reduce_pairwise(reduction, totals, x, width, item->k);
    if (width == 1) {
        rows.length = wide;
    } else {
        for (int64_t half = wide / 2; half >= width; half /= 2)
            merge_totals(reduction->kind, totals, totals + half, half);
    }
    if (rows.length == 1)
        return totals;
    rows.first = totals;
    reduce_rows(merger_of(reduction->kind), totals + padded(wide), &rows);
    return totals + padded(wide);
}

/* A mean or a root may be within range where its total is not. Such a total is summed again in a
 * wider type, and so are all of integers. Partial results have that type too. */

static bool has_wide_totals(const struct reduction *reduction) {
    return reduction->finish == divide_totals || reduction->finish == root_totals;
}

/* Holds where a total may have overflowed, or its squares have underflowed. */
ALWAYS_INLINE mask out_of_range(reducer kind, vec totals) {
#ifdef ELEMENT_IS_FLOAT
    element least = kind == REDUCE_SUM_SQUARES ? (element)0x1p48 / LARGEST : 0;
    return ~((vec_abs(totals) >= least) & (vec_abs(totals) <= LARGEST));
#else
    (void)kind, (void)totals;
    return mask_splat(-1);
#endif
}

static wide_element wide_total(const struct reduction *reduction, const element *x, range k) {
    wide_element total = 0;
    iterator_position at = iterator_seek(&reduction->k, k.first);
    for (; k.first < k.last; k.first++, iterator_advance(&reduction->k, &at, 0, 1)) {
        for (int64_t i = 0; i < reduction->row; i++) {
            wide_element term = x[at.offsets[0] + i];
            total += reduction->kind == REDUCE_SUM_SQUARES ? term * term : term;
        }
    }
    return total;
}

static element wide_result(const struct reduction *reduction, wide_element total) {
    int64_t size = IS_FLOAT ? reduction->set_size : larger(reduction->set_size, 1);
    return narrowed(reduction->finish == root_totals ? (wide_element)sqrtl(total)
                                                     : total / (wide_element)size);
}

/* Replaces the results of the run whose totals are out of range, or else writes all `partials`. */
static void take_wide_totals(const struct reduction *reduction, const struct reduced_run *run,
                             const element *x, range k, wide_element *partials) {
    for (int64_t first = 0; first < run->count; first += LANES) {
        mask redone = out_of_range(reduction->kind, vec_load(run->totals + first));
        if (!partials && !mask_any(redone))
            continue;
        for (int64_t i = first; i < smaller(first + LANES, run->count); i++) {
            wide_element total = run->totals[i];
            if (redone[i - first])
                total = wide_total(reduction, x ? x + i * reduction->column_stride : x, k);
            if (partials)
                partials[i] = total;
            else if (redone[i - first])
                run->output[i] = wide_result(reduction, total);
        }
    }
}

DEFINE_MERGE(merge_wide_totals, wide_element, total + next)

static void finish_wide_totals(const void *state, const struct work_item *item) {
    for (int64_t i = 0, count = box_volume(&item->box); i < count; i++)
        item->output[i] = wide_result(state, ((const wide_element *)item->partials)[i]);
}

static void run_reduction(const void *state, const struct work_item *item) {
    const struct reduction *reduction = state;
    int64_t columns = length_of(item->box.columns);
    const element *x = item->inputs[0];
    iterator_position at = iterator_seek(&reduction->outer, item->box.images.first);
    for (int64_t i = 0; i < length_of(item->box.images); i++) {
        int64_t start = at.offsets[0] + item->box.columns.first * reduction->column_stride;
        /* The outputs are then at hand by the time that their totals are. */
        for (int64_t column = 0; column < columns; column += 64 / ELEMENT_BYTES)
            __builtin_prefetch(item->output + i * reduction->columns + column);
        const element *totals = reduce_columns(reduction, start ? x + start : x, columns, item);
        struct reduced_run run = {item->output + i * reduction->columns, totals,
                                  item->offset + i * reduction->columns, columns, item->inputs};
        if (item->is_final)
            reduction->finish(state, &run);
        else if (!has_wide_totals(reduction))
            memcpy(run.output, totals, (size_t)columns * ELEMENT_BYTES);
        wide_element *partials =
            item->is_final ? NULL : (wide_element *)(void *)item->output + i * reduction->columns;
        if (has_wide_totals(reduction))
            take_wide_totals(reduction, &run, start ? x + start : x, item->k, partials);
        iterator_advance(&reduction->outer, &at, 0, 1);
    }
}

static void merge_splits(const void *state, void *to, const struct partials *partials) {
    reducer kind = merger_of(((const struct reduction *)state)->kind);
    element totals[MIN_WIDTH + LANES];
    for (int64_t i = 0; i < partials->count; i += MIN_WIDTH) {
        struct strided_rows rows = {(const element *)partials->first + i, partials->splits,
                                    smaller(partials->count - i, MIN_WIDTH), partials->stride};
        clear_totals(kind, totals, rows.length);
        accumulate_columns(kind, totals, &rows);
        memcpy((element *)to + i, totals, (size_t)rows.length * ELEMENT_BYTES);
    }
}

static void finish_splits(const void *state, const struct work_item *item) {
    const struct reduction *reduction = state;
    bool is_custom = reduction->split_k.spec.merge == merge_splits;
    reduction->finish(state,
                      &(struct reduced_run){item->output, is_custom ? item->partials : item->output,
                                            item->offset, box_volume(&item->box), item->inputs});
}

static double reduction_ns(const void *state, const extents *size, int64_t k) {
    const struct reduction *reduction = state;
    double columns = (double)size->columns, steps = (double)k;
    double bytes = columns * (double)reduction->row * ELEMENT_BYTES;
    /* A step that is not next to the one before it starts with a wait for memory. */
    double step_ns = (!IS_FLOAT && has_wide_totals(reduction) ? 0.5 : 0.02) * bytes +
                     (reduction->widening ? 0 : 3);
    if (reduction->rows_first)
        step_ns += 20 + columns;
    double runs = 1 + steps / (double)reduction->k.axes[0].length;
    double output_ns = reduction->row > 1 ? 1 : 0.03 * ELEMENT_BYTES;
    return 100 + (double)size->images * (steps * step_ns + 20 * runs + columns * output_ns);
}

static iterator_axis pop_innermost(struct iterator *iterator) {
    struct iterator rest = iterator_start();
    for (int i = 1; i < iterator->rank; i++)
        iterator_extend(&rest, iterator->axes[i]);
    iterator_axis innermost = iterator->axes[0];
    *iterator = rest;
    return innermost;
}

/* Sorts the axes into `outer` and `k`. False if neither starts with a contiguous one. */
static bool sort_axes(struct reduction *reduction, const op_plan *plan, axis_set reduced) {
    const view *x = &plan->inputs[0];
    int order[TD_MAX_RANK];
    input_axis_order(plan, order);
    reduction->outer = reduction->k = iterator_start();
    for (int i = x->tensor.rank - 1; i >= 0; i--)
        iterator_extend(reduced >> order[i] & 1 ? &reduction->k : &reduction->outer,
                        (iterator_axis){x->tensor.shape[order[i]], {x->strides[order[i]]}});
    return reduction->k.axes[0].strides[0] == 1 || reduction->outer.axes[0].strides[0] == 1;
}

/* Takes `row` out of K and `columns` out of `outer`, where the kernels can use them. */
static void choose_inner_axes(struct reduction *reduction) {
    const iterator_axis reduced = reduction->k.axes[0], kept = reduction->outer.axes[0];
    reduction->row = reduction->columns = 1;
    if (reduced.strides[0] == 1) {
        if (reduced.length > MAX_ROW)
            return;
        /* Short rows would leave lanes empty. Those that adjoin are reduced along K first. */
        reduction->rows_first = reduction->k.rank == 1 || reduced.length > MAX_ROW_AFTER_K ||
                                kept.strides[0] != reduced.length;
        reduction->row = pop_innermost(&reduction->k).length;
    }
    pop_innermost(&reduction->outer);
    reduction->columns = kept.length;
    reduction->column_stride = kept.strides[0];
}

static int choose_widening(const struct reduction *reduction) {
    const iterator_axis *axis = &reduction->k.axes[0];
    int64_t width = reduction->columns * reduction->row;
    if (reduction->rows_first || axis->strides[0] != width || width >= MIN_WIDTH)
        return 0;
    int shift = 0;
    while ((width << shift) < MIN_WIDTH || (width << shift) % LANES != 0)
        shift++;
    return width == 1 || axis->length >> shift >= 2 ? shift : 0;
}

/* The samples may lie within the reduced axes, as in [sequence, batch, features], and then merge
 * with the columns. The order of a sum must not depend on the number of those. */
static bool columns_may_hold_samples(const struct reduction *reduction, const op_plan *plan) {
    return plan->batch_invariant && (reduction->rows_first || reduction->k.axes[0].strides[0] != 1);
}

static void plan_geometry(struct reduction *reduction, op_plan *plan, axis_set reduced) {
    view *x = &plan->inputs[0];
    int64_t outputs = td_tensor_count(&plan->results[0]);
    reduction->set_size = td_tensor_count(&x->tensor) / outputs;
    if (reduction->set_size == 0) {
        *x = view_row_major(&x->tensor);
        reduction->outer = reduction->k = iterator_start();
        reduction->columns = outputs;
        reduction->row = 1;
        return;
    }
    if (!plan->relaxed_order || !sort_axes(reduction, plan, reduced)) {
        *x = view_row_major(&x->tensor);
        sort_axes(reduction, plan, reduced);
    }
    choose_inner_axes(reduction);
    if (!columns_may_hold_samples(reduction, plan))
        reduction->widening = choose_widening(reduction);
}

void plan_reduction(struct reduction *reduction, op_plan *plan, axis_set reduced, reducer kind,
                    finish_function *finish) {
    if (td_tensor_count(&plan->results[0]) == 0)
        return;
    reduction->kind = kind;
    reduction->finish = finish;
    plan_geometry(reduction, plan, reduced);
    partition_spec grid = {
        .shape = {{iterator_count(&reduction->outer), 1, 1, 1, reduction->columns}},
        .max.columns = reduction->rows_first ? MAX_ROWS : MAX_WIDTH / reduction->row,
        .align.columns = reduction->widening   ? reduction->columns
                         : reduction->row == 1 ? MIN_WIDTH
                                               : 1,
        .k = reduction->set_size / reduction->row,
        .k_align = INT64_C(1) << reduction->widening,
        .cost = reduction_ns,
    };
    split_k_spec spec = {run_reduction, finish_splits, merge_splits, ELEMENT_BYTES};
    if (has_wide_totals(reduction))
        spec = (split_k_spec){run_reduction, finish_wide_totals, merge_wide_totals,
                              sizeof(wide_element)};
    else if (IS_FLOAT && merger_of(kind) == REDUCE_SUM)
        spec.merge = NULL; /* the default, which adds in double precision */
    if (columns_may_hold_samples(reduction, plan))
        spec.nominal_shape.columns = reduction->rows_first ? LANES : MIN_WIDTH;
    plan_split_k(FIRST_MEMBER(reduction, split_k), plan, &grid, spec);
    plan->flops = (double)td_tensor_count(&plan->inputs[0].tensor);
}
