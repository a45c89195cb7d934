/* Scaled dot-product attention, softmax(Q K^T scale + mask) V. This file finds the heads, cuts them
 * into items and stores the results; attention_head.c computes one head. */
#include "kernels/gemm/attention_head.h"
#include "kernels/gemm/views.h"
#include "kernels/geometry/broadcast.h"
#include "kernels/partition/split_k.h"

#include <math.h>

enum {
    ENOUGH_ITEMS = 12,
    SPLIT_PRODUCTS = 1 << 21, /* the multiply-adds of one query in one split of the keys */
};

struct attention {
    struct split_k split_k; /* over images, heads as groups, queries as rows, and Dv as columns */
    td_tensor query, key, value, mask, fill;
    double scale;
    bool zero_nan;
    matrix operands[OPERANDS]; /* without data */
    struct iterator iterator;  /* over the leading axes */
    extents result_strides;
    bool has_few_queries;
};

static const arg_spec attention_args[] = {
    TENSOR_ARG(struct attention, query, "[..., Lq, D]", .least_rank = 2, .strided = true),
    TENSOR_ARG(struct attention, key, "[..., Lk, D]", .least_rank = 2, .strided = true),
    TENSOR_ARG(struct attention, value, "[..., Lk, Dv]", .least_rank = 2, .strided = true),
    ARG(struct attention, mask, ARG_TENSOR, "is added to the scores; broadcasts to [..., Lq, Lk]",
        OPTIONAL, .strided = true),
    ARG(struct attention, scale, ARG_FLOAT, "multiplies the scores; 1 / sqrt(D) by default",
        OPTIONAL),
    ARG(struct attention, zero_nan, ARG_BOOL, "whether a softmax that is NaN gives zeros",
        .internal = true),
    ARG(struct attention, fill, ARG_TENSOR,
        "replaces the scores where it is not 0, before the mask", OPTIONAL, .strided = true,
        .internal = true),
};

/* What a split of the keys knows of one element of the result. */
typedef struct {
    element max, sum, total;
} partial_softmax;

/* The sum is 0 if every score is -inf, and NaN if one is NaN or +inf. */
static bool gives_zeros(const struct attention *op, element sum) {
    return op->operands[KEY].rows == 0 || (op->zero_nan && !(sum > 0));
}

static void store_results(const struct attention *op, const struct head *head, element *to,
                          int64_t stride) {
    int64_t columns = head->operands[VALUE].columns;
    element inverses[NR];
    for (int64_t j = 0; j < head->vectors; j++)
        vec_store(inverses + j * LANES, 1 / head->sum[j]);
    for (int64_t query = 0; query < head->operands[QUERY].rows; query++, to += stride) {
        const element *totals = (const element *)head->totals + query * head->totals_stride;
        bool is_zero = gives_zeros(op, head->sum[query / LANES][query % LANES]);
        for (int64_t j = 0; j < columns; j += LANES) {
            vec y = is_zero ? vec_splat(0) : vec_plain_nan(vec_load(totals + j) * inverses[query]);
            vec_store_up_to(to + j, y, columns - j);
        }
    }
}

static void store_partials(const struct head *head, partial_softmax *to, int64_t stride) {
    for (int64_t query = 0; query < head->operands[QUERY].rows; query++, to += stride) {
        const element *totals = (const element *)head->totals + query * head->totals_stride;
        for (int64_t j = 0; j < head->operands[VALUE].columns; j++)
            to[j] = (partial_softmax){head->max[query / LANES][query % LANES],
                                      head->sum[query / LANES][query % LANES], totals[j]};
    }
}

static void find_operands(const struct attention *op, const struct work_item *item, int64_t number,
                          matrix operands[OPERANDS]) {
    iterator_position at = iterator_seek(&op->iterator, number);
    for (int i = 0; i < OPERANDS; i++) {
        matrix whole = op->operands[i];
        operands[i].data = NULL;
        if (i >= MASK && !item->inputs[i])
            continue;
        whole.data = (const element *)item->inputs[i] + at.offsets[i];
        operands[i] =
            matrix_block(whole, i == QUERY || i >= MASK ? item->box.rows : (range){0, whole.rows},
                         i == VALUE ? item->box.columns : (range){0, whole.columns});
    }
}

static void run_head(const struct attention *op, const struct work_item *item, int64_t offset) {
    struct head *head = (struct head *)item->scratch;
    head->result = (matrix){item->output + offset, item->is_final ? length_of(item->box.rows) : 0,
                            length_of(item->box.columns), item->strides.rows, 1};
    (op->has_few_queries ? attend_one_by_one : attend_together)(head, (element)op->scale, item->k);
    if (item->is_final)
        store_results(op, head, item->output + offset, item->strides.rows);
    else
        store_partials(head, (partial_softmax *)item->output + offset, item->strides.rows);
}

static void run_attention(const void *state, const struct work_item *item) {
    const struct attention *op = state;
    const box *outputs = &item->box;
    const extents *shape = &op->split_k.partition.shape;
    struct head *head = (struct head *)item->scratch;
    for (int64_t image = outputs->images.first; image < outputs->images.last; image++) {
        for (int64_t group = outputs->groups.first; group < outputs->groups.last; group++) {
            int64_t number = image * shape->groups + group;
            if (group == outputs->groups.first) {
                find_operands(op, item, number, head->operands);
                prefetch_rows(&head->operands[QUERY], (range){0, NR});
                prefetch_rows(&head->operands[KEY],
                              (range){item->k.first, item->k.first + KEY_BLOCK});
            } else {
                memcpy(head->operands, head->next, sizeof head->next);
            }
            find_operands(op, item, smaller(number + 1, shape->images * shape->groups - 1),
                          head->next);
            run_head(op, item,
                     (image - outputs->images.first) * item->strides.images +
                         (group - outputs->groups.first) * item->strides.groups);
        }
    }
}

static void merge_softmaxes(const void *state, void *to, const struct partials *partials) {
    (void)state;
    for (int64_t i = 0; i < partials->count; i++) {
        const partial_softmax *first = (const partial_softmax *)partials->first + i;
        double max = first->max, sum = 0, total = 0;
        for (int64_t split = 1; split < partials->splits; split++)
            max = fmax(max, first[split * partials->stride].max);
        for (int64_t split = 0; split < partials->splits; split++) {
            const partial_softmax *part = &first[split * partials->stride];
            double factor = exp(part->max - max);
            sum += factor * part->sum;
            total += factor * part->total;
        }
        ((partial_softmax *)to)[i] = (partial_softmax){(element)max, (element)sum, (element)total};
    }
}

static void finish_attention(const void *state, const struct work_item *item) {
    const partial_softmax *merged = item->partials;
    for (int64_t i = 0, count = box_volume(&item->box); i < count; i++) {
        int64_t offset = 0, rest = i;
        for (int axis = BOX_AXES - 1; rest > 0; axis--) {
            offset += rest % length_of(item->box.axes[axis]) * item->strides.axes[axis];
            rest /= length_of(item->box.axes[axis]);
        }
        element y = gives_zeros(state, merged[i].sum) ? 0 : merged[i].total / merged[i].sum;
        item->output[offset] = vec_plain_nan(vec_splat(y))[0];
    }
}

/* Planning. */

static extents result_strides(const void *state, const struct work *work) {
    (void)work;
    return ((const struct attention *)state)->result_strides;
}

static double attention_ns(const void *state, const extents *size, int64_t keys) {
    const double exp_ns = 3, key_ns = 4, head_ns = 200;
    const struct attention *op = state;
    int64_t d = op->operands[KEY].columns;
    if (op->has_few_queries) {
        double vectors = (double)(size->rows * keys * divide_up(d + size->columns, LANES));
        return (double)(size->images * size->groups) * (vectors * PACK_VECTOR_NS / 4 + head_ns);
    }
    double copies = (double)(size->rows * divide_up(d + size->columns, LANES)) * PACK_VECTOR_NS;
    double softmax = (double)keys * ((double)divide_up(size->rows, LANES) * exp_ns + key_ns);
    return (double)(size->images * size->groups) *
           (gemm_ns(keys, size->rows, d) + gemm_ns(size->rows, size->columns, keys) + softmax +
            copies + head_ns);
}

static bool check_sizes(const matrix operands[OPERANDS], td_error *error) {
    if (operands[KEY].columns != operands[QUERY].columns)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "key: expected a last axis of %" PRId64 ", as query has, got %" PRId64,
                       operands[QUERY].columns, operands[KEY].columns);
    if (operands[VALUE].rows != operands[KEY].rows)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "value: expected %" PRId64 " rows, as key has, got %" PRId64,
                       operands[KEY].rows, operands[VALUE].rows);
    return operands[QUERY].columns <= MAX_HEAD_SIZE ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "query: expected a last axis of at most %d, got %" PRId64, MAX_HEAD_SIZE,
                   operands[QUERY].columns);
}

/* Gives the mask or the fill a row for each query and a column for each key. */
static bool widen_mask(const matrix operands[OPERANDS], view *given, td_error *error) {
    td_tensor scores = given->tensor;
    pair size = plane_size(&scores);
    if ((size.height != 1 && size.height != operands[QUERY].rows) ||
        (size.width != 1 && size.width != operands[KEY].rows))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "mask: the shape %s does not broadcast to %" PRId64 " queries and %" PRId64
                       " keys",
                       td_shape_phrase(&scores).string, operands[QUERY].rows, operands[KEY].rows);
    scores.rank = (int)larger(scores.rank, 2);
    scores.shape[scores.rank - 2] = operands[QUERY].rows;
    scores.shape[scores.rank - 1] = operands[KEY].rows;
    *given = broadcast_view(given, &scores);
    return true;
}

/* Finds the matrices, the result's leading axes, and the iterator over those. */
static bool plan_operands(struct attention *op, op_plan *plan, td_error *error) {
    view leading[OPERANDS] = {0};
    for (int i = 0; i < OPERANDS; i++) {
        view given = plan->inputs[i];
        if (!given.tensor.dtype)
            continue;
        if (i >= MASK && !widen_mask(op->operands, &given, error))
            return false;
        op->operands[i] = last_matrix(&given);
        leading[i] = leading_axes(&given);
        if (!plan_broadcast_with(plan, attention_args[smaller(i, MASK)].name, &leading[i].tensor,
                                 error)) {
            td_error_prefix(error, "the leading axes: ");
            return false;
        }
    }
    op->iterator = iterator_start();
    for (int axis = plan->results[0].rank - 1; axis >= 0; axis--) {
        iterator_axis along = {plan->results[0].shape[axis]};
        for (int i = 0; i < OPERANDS; i++)
            along.strides[i] = broadcast_view(&leading[i], &plan->results[0]).strides[axis];
        iterator_extend(&op->iterator, along);
    }
    return check_sizes(op->operands, error);
}

/* Heads are usually a permuted view of [..., Lq, heads * D]. A result like that is free to undo. */
static void plan_layout(struct attention *op, op_plan *plan, const extents *shape) {
    const view *query = &plan->inputs[QUERY];
    int rank = plan->results[0].rank;
    bool interleaves = !plan->row_major && !plan->streamed && rank >= 3 &&
                       query->tensor.rank == rank &&
                       query->strides[rank - 3] < query->strides[rank - 2];
    op->result_strides = (extents){.images = shape->groups * shape->rows * shape->columns,
                                   .groups = shape->columns * (interleaves ? 1 : shape->rows),
                                   .rows = shape->columns * (interleaves ? shape->groups : 1),
                                   .columns = 1};
    if (!interleaves)
        return;
    memcpy(plan->strides, view_row_major(&plan->results[0]).strides, sizeof plan->strides);
    plan->strides[rank - 3] = op->result_strides.groups;
    plan->strides[rank - 2] = op->result_strides.rows;
}

/* The kernel for few queries reads whole rows. A model's operands that lie otherwise take the other
 * kernel, and any others are copied, so that the bits do not depend on the strides. */
static bool has_few_queries(const struct attention *op, op_plan *plan) {
    if (plane_size(&op->query).height > FEW_QUERIES)
        return false;
    for (int i = QUERY; i <= VALUE; i++) {
        if (last_matrix(&plan->inputs[i]).column_stride == 1)
            continue;
        if (plan->relaxed_order)
            return false;
        plan->inputs[i] = view_row_major(&plan->inputs[i].tensor);
    }
    return true;
}

static bool plan_attention(void *state, op_plan *plan, td_error *error) {
    struct attention *op = state;
    op->has_few_queries = has_few_queries(op, plan);
    if (!plan_operands(op, plan, error))
        return false;
    const matrix *key = &op->operands[KEY];
    td_tensor leading = plan->results[0];
    int64_t queries = op->operands[QUERY].rows, columns = op->operands[VALUE].columns;
    if (!plan_shape(plan, &leading, leading.rank, (integers){2, {queries, columns}}, error))
        return false;
    if (td_tensor_count(&plan->results[0]) == 0)
        return true;
    if (isnan(op->scale))
        op->scale = 1 / sqrt((double)key->columns);
    int64_t count = td_tensor_count(&leading);
    int64_t heads = leading.rank > 0 ? leading.shape[leading.rank - 1] : 1;
    int64_t split_keys = SPLIT_PRODUCTS / (key->columns + clamp(columns, 2 * (int64_t)LANES, NC));
    /* Narrow blocks of queries are slower, so they are used only to occupy more threads. */
    bool is_plenty = count * divide_up(queries, NR) >= larger(ENOUGH_ITEMS, 2L * plan->threads);
    partition_spec grid = {
        .shape = {{count / heads, heads, 1, queries, columns}},
        .max = {.rows = NR, .columns = NC},
        .align = {.rows = is_plenty ? NR : LANES, .columns = NR},
        .k = key->rows,
        .splits = larger(divide_up(key->rows, split_keys), 1),
        .cost = attention_ns,
    };
    plan_layout(op, plan, &grid.shape);
    plan->flops =
        2 * (double)(count * queries) * (double)key->rows * (double)(key->columns + columns);
    plan_split_k(&op->split_k, plan, &grid,
                 (split_k_spec){run_attention, finish_attention, merge_softmaxes,
                                sizeof(partial_softmax), result_strides});
    return true;
}

DEFINE_OPERATOR(attention, struct attention, attention_args, plan_attention,
                "softmax(query key^T * scale + mask) value. The leading axes broadcast.");
