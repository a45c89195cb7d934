#include "tests/kernels/harness.h"

#include <float.h>
#include <math.h>

typedef struct {
    td_tensor query, key, value, mask;
    double scale; /* 0 for the default */
    bool zero_nan;
} operands;

static call attention_of(operands given) {
    call made = CALL("attention", tensor_arg("query", given.query), tensor_arg("key", given.key),
                     tensor_arg("value", given.value), bool_arg("zero_nan", given.zero_nan));
    if (given.scale != 0)
        made = with_arg(made, number_arg("scale", given.scale));
    return given.mask.dtype ? with_arg(made, tensor_arg("mask", given.mask)) : made;
}

/* An element of a tensor that broadcasts to [images, heads, rows, columns]. */
static double element_at(const td_tensor *tensor, int64_t image, int64_t head, int64_t row,
                         int64_t column) {
    const int64_t index[] = {image, head, row, column};
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t length = tensor->shape[axis];
        offset = offset * length + (length == 1 ? 0 : index[4 - tensor->rank + axis]);
    }
    return get_element(*tensor, offset);
}

/* Fills `weights` with one query's softmax. */
static void naive_softmax(const operands *given, int64_t image, int64_t head, int64_t query,
                          double *weights, int64_t keys) {
    int64_t size = given->query.shape[3];
    double scale = given->scale != 0 ? given->scale : 1 / sqrt((double)size);
    double max = -INFINITY, sum = 0;
    for (int64_t key = 0; key < keys; key++) {
        double score = 0;
        for (int64_t d = 0; d < size; d++)
            score += scale * element_at(&given->query, image, head, query, d) *
                     element_at(&given->key, image, head, key, d);
        weights[key] =
            score + (given->mask.dtype ? element_at(&given->mask, image, head, query, key) : 0);
        max = fmax(max, weights[key]);
    }
    for (int64_t key = 0; key < keys; key++)
        sum += weights[key] = exp(weights[key] - max);
    for (int64_t key = 0; key < keys; key++)
        weights[key] = given->zero_nan && isnan(sum) ? 0 : weights[key] / sum;
}

/* The query has rank 4, and the result's leading axes. */
static td_tensor naive_attention(operands given) {
    integers shape = shape_of(given.query);
    int64_t keys = given.value.shape[given.value.rank - 2];
    int64_t heads = shape.items[1], queries = shape.items[2];
    int64_t columns = shape.items[3] = given.value.shape[given.value.rank - 1];
    td_tensor result = zeros(given.query.dtype, shape);
    double *weights = zeros(TD_FLOAT64, SHAPE(keys)).data;
    for (int64_t row = 0; row < shape.items[0] * heads * queries; row++) {
        int64_t image = row / queries / heads, head = row / queries % heads;
        naive_softmax(&given, image, head, row % queries, weights, keys);
        for (int64_t column = 0; column < columns; column++) {
            double sum = 0;
            for (int64_t key = 0; key < keys; key++)
                sum += weights[key] * element_at(&given.value, image, head, key, column);
            set_element(result, row * columns + column, sum);
        }
    }
    return result;
}

static operands random_operands(td_dtype dtype, pair leading, int64_t queries, int64_t keys,
                                int64_t size, int64_t columns) {
    int64_t images = leading.height, heads = leading.width;
    return (operands){random_tensor(dtype, SHAPE(images, heads, queries, size)),
                      random_tensor(dtype, SHAPE(images, heads, keys, size)),
                      random_tensor(dtype, SHAPE(images, heads, keys, columns))};
}

static void expect_attention(operands given) {
    call made = attention_of(given);
    expect_result(random_chance(0.5) ? in_model(made) : made, naive_attention(given), CLOSE);
}

static integers with_some_ones(integers shape) {
    integers kept = {(int)random_between(0, shape.count)};
    for (int axis = 0; axis < kept.count; axis++)
        kept.items[axis] = random_chance(0.3) ? 1 : shape.items[shape.count - kept.count + axis];
    return kept;
}

TEST(matches_the_reference_with_masks_of_every_shape) {
    for (int round = 0; round < 80; round++) {
        pair leading = {random_between(1, 2), random_between(1, 3)};
        int64_t queries = random_between(0, 20), keys = random_between(0, 20);
        operands given = random_operands(random_dtype(false), leading, queries, keys,
                                         random_between(0, 20), random_between(0, 35));
        integers scores = SHAPE(leading.height, leading.width, queries, keys);
        if (random_chance(0.8))
            given.mask = random_tensor(given.query.dtype, with_some_ones(scores));
        given.scale = random_chance(0.5) ? 0 : -0.3;
        expect_attention(given);
        free_tensors();
    }
}

TEST(matches_the_reference_across_blocks) {
    static const int64_t sizes[][4] = {{65, 129, 32, 32},  {33, 300, 16, 64}, {5, 40, 128, 300},
                                       {2, 1100, 4096, 3}, {1, 300, 64, 64},  {1, 129, 24, 300}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t *size = sizes[i];
        operands given = random_operands(size[2] > 128 ? TD_FLOAT64 : TD_FLOAT32, (pair){1, 1},
                                         size[0], size[1], size[2], size[3]);
        given.mask = random_tensor(given.query.dtype, SHAPE(size[0], size[1]));
        expect_attention(given);
        free_tensors();
    }
}

TEST(scales_the_queries_first_however_few_they_are) {
    for (int64_t queries = 1; queries <= 5; queries++) {
        operands given = random_operands(TD_FLOAT32, (pair){1, 1}, queries, 3, 0, 2);
        expect_attention(given);
        given.query = filled(TD_FLOAT32, SHAPE(1, 1, queries, 4), 0x1p64);
        given.key = filled(TD_FLOAT32, SHAPE(1, 1, 3, 4), 0x1p64);
        given.scale = 0x1p-120;
        expect_attention(given);
        free_tensors();
    }
}

TEST(shares_keys_and_values_between_heads) {
    operands given = random_operands(TD_FLOAT32, (pair){2, 3}, 5, 7, 8, 8);
    given.key = random_tensor(TD_FLOAT32, SHAPE(2, 1, 7, 8));
    given.value = random_tensor(TD_FLOAT32, SHAPE(7, 8));
    expect_attention(given);
    free_tensors();
}

/* Query 0 sees no key, query 1 only the last one, and query 2 only the first. Query 3 has a NaN. */
static void expect_masking(int64_t queries, int64_t keys, int64_t size, double hidden) {
    operands given = random_operands(TD_FLOAT32, (pair){1, 1}, queries, keys, size, 5);
    given.mask = filled(TD_FLOAT32, SHAPE(queries, keys), hidden);
    set_element(given.mask, 2 * keys - 1, 0);
    set_element(given.mask, 2 * keys, 0);
    set_element(given.mask, 3 * keys + 1, NAN);
    expect_attention(given);
    given.zero_nan = true;
    expect_attention(given);
    free_tensors();
}

TEST(hides_keys_by_the_lowest_value_or_minus_infinity) {
    for (int64_t queries = 4; queries <= 5; queries++) {
        expect_masking(queries, 300, 8, -FLT_MAX);
        expect_masking(queries, 300, 8, -INFINITY);
        expect_masking(queries, 2100, 1024, -INFINITY);
    }
}

TEST(gives_a_sample_the_same_bits_in_any_batch) {
    operands given = random_operands(TD_FLOAT32, (pair){1, 2}, 70, 140, 16, 16);
    given.query = random_tensor(TD_FLOAT32, SHAPE(5, 2, 70, 16));
    expect_batch_invariant(attention_of(given));
    free_tensors();
}

TEST(refuses_operands_that_do_not_fit) {
    call made = attention_of(random_operands(TD_FLOAT32, (pair){2, 2}, 3, 4, 5, 6));
    td_tensor other = zeros(TD_FLOAT32, SHAPE(7, 7));
    expect_refusal(with_arg(made, tensor_arg("key", other)), TD_INVALID_ARGUMENT, "key:");
    expect_refusal(with_arg(made, tensor_arg("value", other)), TD_INVALID_ARGUMENT, "value:");
    expect_refusal(with_arg(made, tensor_arg("mask", other)), TD_INVALID_ARGUMENT, "mask:");
    expect_refusal(with_arg(made, tensor_arg("key", zeros(TD_FLOAT32, SHAPE(3, 4, 5)))),
                   TD_INVALID_ARGUMENT, "the leading axes");
    expect_refusal(attention_of(random_operands(TD_FLOAT32, (pair){1, 1}, 1, 1, 4097, 1)),
                   TD_INVALID_ARGUMENT, "at most 4096");
    free_tensors();
}

static void expect_bounded(int64_t heads, int64_t queries, int64_t keys, int64_t size) {
    td_tensor key = shape_only(TD_FLOAT32, SHAPE(heads, keys, size));
    operands given = {shape_only(TD_FLOAT32, SHAPE(heads, queries, size)), key, key};
    expect_bounded_work(attention_of(given), 16 << 20);
}

TEST(bounds_the_work_of_extreme_shapes) {
    expect_bounded(INT64_C(1) << 30, 1, 1, 1);
    expect_bounded(1, 1, INT64_C(1) << 28, 64);
    expect_bounded(1, INT64_C(1) << 28, 256, 4096);
    expect_bounded(16, 8192, 8192, 128);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference_with_masks_of_every_shape),
        cmocka_unit_test(matches_the_reference_across_blocks),
        cmocka_unit_test(scales_the_queries_first_however_few_they_are),
        cmocka_unit_test(shares_keys_and_values_between_heads),
        cmocka_unit_test(hides_keys_by_the_lowest_value_or_minus_infinity),
        cmocka_unit_test(gives_a_sample_the_same_bits_in_any_batch),
        cmocka_unit_test(refuses_operands_that_do_not_fit),
        cmocka_unit_test(bounds_the_work_of_extreme_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
