/* Scaled dot-product attention, softmax(Q K^T scale + mask) V, with an online softmax as in
 * FlashAttention: only the scores of one block of queries and one block of keys exist at a time.
 *
 * The scores are kept transposed, with a key in each row and a query in each lane. So K needs no
 * packing, and the softmax never moves anything between lanes. */
#include "kernels/gemm/pack.h"
#include "kernels/gemm/views.h"
#include "kernels/geometry/broadcast.h"
#include "kernels/partition/split_k.h"
#include "kernels/simd/exp.h"

#include <float.h>
#include <math.h>

enum {
    KEY_BLOCK = 128,    /* its scores stay in L1 */
    PREFETCHED = 4,     /* matrices during a softmax */
    PREFETCH_ROWS = 16, /* of each at a time */
    ENOUGH_ITEMS = 12,
    MAX_HEAD_SIZE = 4096,
    SPLIT_PRODUCTS = 1 << 21, /* the multiply-adds of one query in one split of the keys */
};

enum { QUERY, KEY, VALUE, MASK, FILL, OPERANDS };

struct attention {
    struct split_k split_k; /* over images, heads as groups, queries as rows, and Dv as columns */
    td_tensor query, key, value, mask, fill;
    double scale;
    bool zero_nan;
    matrix operands[OPERANDS]; /* without data */
    struct iterator iterator;  /* over the leading axes */
    extents result_strides;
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
    ARG(struct attention, fill, ARG_TENSOR, "replaces the scores where it is not 0, before the mask",
        OPTIONAL, .strided = true, .internal = true),
};

/* The scratch memory, for up to NR queries of one head. */
struct head {
    vec max[NR_VECTORS], sum[NR_VECTORS]; /* of each query's scores and their exponentials so far */
    vec scores[KEY_BLOCK][NR_VECTORS], mask[KEY_BLOCK][NR_VECTORS];
    vec totals[NR][NC / LANES];             /* the values so far, weighted by those exponentials */
    vec values[KEY_BLOCK * NC / LANES];     /* packed */
    vec queries[MAX_HEAD_SIZE][NR_VECTORS]; /* transposed and scaled */
    matrix operands[OPERANDS];              /* the item's part of each */
    matrix next[OPERANDS], result;  /* to prefetch: the next head's, and this one's */
    int64_t vectors, totals_stride;
};
_Static_assert(sizeof(struct head) <= SCRATCH_BYTES, "a head fits");

/* What a split of the keys knows of one element of the result. */
typedef struct {
    element max, sum, total;
} partial_softmax;

static void start_head(struct head *head, element scale) {
    matrix queries = transposed(head->operands[QUERY]);
    head->vectors = divide_up(queries.columns, LANES);
    head->totals_stride = round_up(head->operands[VALUE].columns, LANES);
    pack_b(scratch_b((element *)head->queries, queries.rows), &queries);
    for (int64_t j = 0; j < head->vectors; j++) {
        for (int64_t d = 0; d < queries.rows; d++)
            head->queries[d][j] *= scale;
        /* With a finite maximum, a block of keys that are all masked by -inf weighs 0, not NaN. */
        head->max[j] = vec_splat(-BY_PRECISION(FLT_MAX, DBL_MAX));
        head->sum[j] = vec_splat(0);
    }
}

/* A head's rows are short and far apart, so the processor does not prefetch them by itself. They
 * were often written by another core. */
static void prefetch_rows(const matrix *whole, range rows) {
    if (whole->column_stride != 1)
        return;
    for (int64_t row = rows.first; row < smaller(rows.last, whole->rows); row++) {
        for (int64_t column = 0; column < whole->columns; column += LINE_ELEMENTS)
            __builtin_prefetch(whole->data + row * whole->row_stride + column, 0, 2);
    }
}

/* Applies the fill or the mask to the scores of some keys. */
ALWAYS_INLINE void mask_scores(struct head *head, int operand, range keys) {
    const matrix *whole = &head->operands[operand];
    if (!whole->data)
        return;
    matrix given = transposed(matrix_block(*whole, (range){0, whole->rows}, keys));
    bool is_per_key = given.column_stride == 0;
    if (!is_per_key)
        pack_b(scratch_b((element *)head->mask, given.rows), &given);
    for (int64_t key = 0, vectors = head->vectors; key < given.rows; key++) {
        vec for_all = vec_splat(given.data[key * given.row_stride]);
        if (is_per_key && for_all[0] == 0)
            continue;
        for (int64_t j = 0; j < vectors; j++) {
            vec v = is_per_key ? for_all : head->mask[key][j], *score = &head->scores[key][j];
            *score = operand == FILL ? vec_select((mask)(v != 0), v, *score) : *score + v;
        }
    }
}

/* Of one vector of queries, with the keys before these. */
static vec largest_score(const struct head *head, int64_t j, int64_t keys) {
    vec even = head->max[j], odd = vec_max(head->scores[keys - 1][j], even);
    for (int64_t key = 0; key + 1 < keys; key += 2) {
        even = vec_max(head->scores[key][j], even);
        odd = vec_max(head->scores[key + 1][j], odd);
    }
    return vec_max(even, odd);
}

/* Replaces one vector of each key's scores by their exponentials. Gives the factors that bring the
 * queries' earlier terms to their new maximum. Meanwhile it prefetches its share of `ahead`. */
static vec exponentiate(struct head *head, int64_t j, int64_t keys, vec max,
                        const matrix ahead[PREFETCHED]) {
    vec sum = {0};
    for (range some = {0, 0}; some.last < keys;) {
        some = next_block(some, PREFETCH_ROWS, (range){0, keys});
        for (int64_t i = j; i < PREFETCHED; i += head->vectors)
            prefetch_rows(&ahead[i], some);
        for (int64_t key = some.first; key < some.last; key++) {
            head->scores[key][j] = vec_exp_nonpositive(head->scores[key][j] - max);
            sum += head->scores[key][j];
        }
    }
    vec factors = vec_exp_nonpositive(head->max[j] - max);
    head->sum[j] = vec_fma(head->sum[j], factors, sum);
    head->max[j] = max;
    return factors;
}

static matrix some_rows(matrix whole, range rows) {
    return matrix_block(whole, rows, (range){0, whole.columns});
}

static void update_softmax(struct head *head, range keys, bool is_last, element factors[NR]) {
    const matrix *operands = head->operands;
    matrix ahead[PREFETCHED] = {some_rows(operands[VALUE], keys), head->next[KEY],
                                head->next[QUERY], head->result};
    if (!is_last) {
        ahead[1] = some_rows(operands[KEY], (range){keys.last, operands[KEY].rows});
        ahead[2].rows = ahead[3].rows = 0;
    }
    mask_scores(head, FILL, keys);
    mask_scores(head, MASK, keys);
    for (int64_t j = 0; j < head->vectors; j++) {
        vec max = largest_score(head, j, length_of(keys));
        vec_store(factors + j * LANES, exponentiate(head, j, length_of(keys), max, ahead));
    }
}

static void attend_to_keys(struct head *head, range keys, range all) {
    matrix key = some_rows(head->operands[KEY], keys),
           value = some_rows(head->operands[VALUE], keys);
    element *scores = (element *)head->scores, *totals = (element *)head->totals, factors[NR];
    int64_t queries = head->operands[QUERY].rows, stride = head->totals_stride;
    bool is_first = keys.first == all.first;
    gemm(&(struct gemm){key.rows, head->vectors * LANES, key.columns,
                        .a = {key.data, key.row_stride, key.column_stride},
                        .b = {(element *)head->queries, NR}, .c = scores, .c_stride = NR});
    update_softmax(head, keys, keys.last == all.last, factors);
    for (int64_t query = 0; !is_first && query < queries; query++) {
        for (element *at = totals + query * stride; at < totals + (query + 1) * stride; at += LANES)
            vec_store(at, vec_load(at) * factors[query]);
    }
    gemm_b values = packed_b((element *)head->values, value.rows, value.columns, 0, 0);
    pack_b(values, &value);
    gemm(&(struct gemm){queries, stride, key.rows, .a = {scores, 1, NR}, .b = values, .c = totals,
                        .c_stride = stride, .accumulate = !is_first});
}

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
    int64_t size = even_block_size(length_of(item->k), KEY_BLOCK);
    head->result = (matrix){item->output + offset, item->is_final ? length_of(item->box.rows) : 0,
                            length_of(item->box.columns), item->strides.rows, 1};
    start_head(head, (element)op->scale);
    for (range keys = {0, item->k.first}; keys.last < item->k.last;) {
        keys = next_block(keys, size, item->k);
        attend_to_keys(head, keys, item->k);
    }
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
    int64_t d = ((const struct attention *)state)->operands[KEY].columns;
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
        if (!plan_broadcast_with(plan, attention_args[smaller(i, MASK)].name, &leading[i].tensor, error)) {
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

static bool plan_attention(void *state, op_plan *plan, td_error *error) {
    struct attention *op = state;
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
    bool is_plenty = count * divide_up(queries, NR) >= ENOUGH_ITEMS;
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
