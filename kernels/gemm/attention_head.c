#include "kernels/gemm/attention_head.h"

#include "kernels/gemm/dots.h"
#include "kernels/simd/exp.h"
#include "kernels/simd/shuffle.h"

#include <float.h>

enum {
    PREFETCHED = 4,     /* matrices during a softmax */
    PREFETCH_ROWS = 16, /* of each at a time */
};

/* With a finite maximum, a block of keys that are all masked by -inf weighs 0, not NaN. */
#define LOWEST_SCORE (-BY_PRECISION(FLT_MAX, DBL_MAX))

/* A query in each lane. */

static void start_head(struct head *head, element scale) {
    matrix queries = transposed(head->operands[QUERY]);
    head->vectors = divide_up(queries.columns, LANES);
    head->totals_stride = round_up(head->operands[VALUE].columns, LANES);
    pack_b(scratch_b((element *)head->queries, queries.rows), &queries);
    for (int64_t j = 0; j < head->vectors; j++) {
        for (int64_t d = 0; d < queries.rows; d++)
            head->queries[d][j] *= scale;
        head->max[j] = vec_splat(LOWEST_SCORE);
        head->sum[j] = vec_splat(0);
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

void attend_together(struct head *head, element scale, range keys) {
    int64_t size = even_block_size(length_of(keys), KEY_BLOCK);
    start_head(head, scale);
    for (range some = {0, keys.first}; some.last < keys.last;) {
        some = next_block(some, size, keys);
        attend_to_keys(head, some, keys);
    }
}

/* A key in each lane. */

/* One query's fill or mask for up to a vector of keys, or zeros if there is none. */
static vec mask_of(const matrix *whole, int64_t query, int64_t key, int64_t count) {
    vec given = {0};
    if (!whole->data)
        return given;
    const element *from = whole->data + query * whole->row_stride + key * whole->column_stride;
    if (whole->column_stride == 1)
        return vec_load_up_to(from, count);
    for (int64_t i = 0; i < smaller(count, LANES); i++)
        given[i] = from[i * whole->column_stride];
    return given;
}

/* Replaces a query's products by their exponentials. Returns the factor that brings its earlier
 * terms to the new maximum. */
static element update_query(struct head *head, int64_t query, range keys) {
    vec *scores = head->scores[0], max = vec_splat(head->max[0][query]), sum = {0};
    int64_t vectors = divide_up(length_of(keys), LANES);
    for (int64_t j = 0; j < vectors; j++) {
        int64_t key = keys.first + j * LANES, count = smaller(keys.last - key, LANES);
        vec fill = mask_of(&head->operands[FILL], query, key, count);
        vec score = vec_select((mask)(fill != 0), fill, scores[j]) +
                    mask_of(&head->operands[MASK], query, key, count);
        scores[j] = vec_select(mask_first(count), score, vec_splat(-ELEMENT_INFINITY));
        max = vec_max(scores[j], max);
    }
    max = vec_splat(vec_reduce(max, vec_max));
    for (int64_t j = 0; j < vectors; j++)
        sum += scores[j] = vec_exp_nonpositive(scores[j] - max);
    element factor = vec_exp_nonpositive(head->max[0][query] - max)[0];
    head->sum[0][query] = head->sum[0][query] * factor + vec_sum(sum);
    head->max[0][query] = max[0];
    return factor;
}

static element *scaled_query(struct head *head, int64_t query) {
    return (element *)head->queries + query * round_up(head->operands[QUERY].columns, LANES);
}

/* As in start_head, the scale comes before the products, which might overflow without it. */
static void scale_queries(struct head *head, element scale) {
    const matrix given = head->operands[QUERY];
    for (int64_t query = 0; query < given.rows; query++) {
        const element *from = given.data + query * given.row_stride;
        element *to = scaled_query(head, query);
        for (int64_t d = 0; d < given.columns; d += LANES)
            vec_store(to + d, vec_load_up_to(from + d, given.columns - d) * scale);
    }
}

static void attend_with_query(struct head *head, int64_t query, range keys) {
    element *scores = (element *)head->scores;
    element *totals = (element *)head->totals + query * head->totals_stride;
    matrix value = some_rows(head->operands[VALUE], keys);
    matrix key = some_rows(head->operands[KEY], keys);
    multiply_dots(
        &(struct dots){{scaled_query(head, query), 1, key.columns, 0, 1}, key, scores, 0, 1});
    element factor = update_query(head, query, keys);
    for (element *at = totals; at < totals + head->totals_stride; at += LANES)
        vec_store(at, vec_load(at) * factor);
    gemm(&(struct gemm){1, value.columns, value.rows, .a = {scores, 0, 1},
                        .b = b_in_place(&value, (element *)head->values), .c = totals,
                        .accumulate = true});
}

void attend_one_by_one(struct head *head, element scale, range keys) {
    int64_t queries = head->operands[QUERY].rows;
    scale_queries(head, scale);
    head->vectors = 1;
    head->totals_stride = round_up(head->operands[VALUE].columns, LANES);
    head->max[0] = vec_splat(LOWEST_SCORE);
    head->sum[0] = vec_splat(0);
    memset(head->totals, 0, (size_t)(queries * head->totals_stride) * ELEMENT_BYTES);
    for (range some = {0, keys.first}; some.last < keys.last;) {
        some = next_block(some, KEY_BLOCK, keys);
        for (int64_t query = 0; query < queries; query++)
            attend_with_query(head, query, some);
    }
}
