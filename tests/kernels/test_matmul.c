#include "tests/kernels/harness.h"
#include "tests/kernels/reference_epilogue.h"

typedef struct {
    td_tensor a, b;
    bool transpose_a, transpose_b;
} operands;

static call matmul_of(operands given) {
    return CALL("matmul", tensor_arg("a", given.a), tensor_arg("b", given.b),
                bool_arg("transpose_a", given.transpose_a),
                bool_arg("transpose_b", given.transpose_b));
}

/* Where the matrix starts that an operand gives to the result's matrix number `index`. */
static int64_t matrix_start(td_tensor operand, td_tensor result, int64_t index) {
    int64_t start = 0;
    for (int back = 3; back <= operand.rank; back++) {
        int axis = operand.rank - back;
        int64_t count = result.shape[result.rank - back];
        if (operand.shape[axis] != 1)
            start += index % count * td_axes_count(&operand, axis + 1, operand.rank);
        index /= count;
    }
    return start;
}

static td_tensor naive_matmul(operands given, integers shape) {
    td_tensor result = zeros(given.a.dtype, shape);
    int64_t m = shape.items[shape.count - 2], n = shape.items[shape.count - 1];
    int64_t inner = given.a.shape[given.a.rank - 1 - given.transpose_a];
    for (int64_t at = 0, count = td_tensor_count(&result); at < count; at++) {
        int64_t a = matrix_start(given.a, result, at / (m * n)), i = at / n % m;
        int64_t b = matrix_start(given.b, result, at / (m * n)), j = at % n;
        double sum = 0;
        for (int64_t k = 0; k < inner; k++)
            sum += get_element(given.a, a + (given.transpose_a ? k * m + i : i * inner + k)) *
                   get_element(given.b, b + (given.transpose_b ? j * inner + k : k * n + j));
        set_element(result, at, sum);
    }
    return result;
}

static integers with_matrix(integers leading, int64_t rows, int64_t columns, bool transpose) {
    leading.items[leading.count++] = transpose ? columns : rows;
    leading.items[leading.count++] = transpose ? rows : columns;
    return leading;
}

/* `flips` has a bit for each operand's transposition. */
static operands random_operands(integers a, integers b, int64_t m, int64_t k, int64_t n,
                                int flips) {
    td_dtype dtype = random_dtype(false);
    return (operands){random_tensor(dtype, with_matrix(a, m, k, flips & 1)),
                      random_tensor(dtype, with_matrix(b, k, n, flips & 2)), flips & 1, flips & 2};
}

static void expect_product(int64_t m, int64_t k, int64_t n, int flips) {
    operands given = random_operands((integers){0}, (integers){0}, m, k, n, flips);
    if (k < 40 && random_chance(0.3))
        given.a = sometimes_awkward(given.a);
    expect_result(matmul_of(given), naive_matmul(given, SHAPE(m, n)), CLOSE);
    free_tensors();
}

TEST(matches_the_reference_at_every_small_size) {
    for (int64_t m = 0; m <= 14; m++) {
        for (int64_t n = 0; n <= 35; n++)
            expect_product(m, random_between(0, 35), n, (int)random_between(0, 3));
    }
}

TEST(matches_the_reference_across_blocks) {
    static const int64_t sizes[][3] = {
        {13, 255, 257}, {9, 256, 256},  {10, 257, 255}, {385, 20, 17}, {100, 513, 70},
        {1, 700, 300},  {300, 700, 1},  {8, 33, 2049},  {500, 40, 3},  {2, 70000, 2},
        {1, 40000, 17}, {12, 9000, 20}, {1, 300000, 1}, {400, 1, 130}, {3, 4097, 5},
        {3, 24, 2100},  {4, 64, 70},    {2, 17, 33},    {1, 71, 16},   {7, 31, 40},
        {7, 32, 40},    {7, 33, 40},    {256, 260, 70},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (int flips = 0; flips < 4; flips++)
            expect_product(sizes[i][0], sizes[i][1], sizes[i][2], flips);
    }
}

TEST(broadcasts_the_leading_axes) {
    for (int round = 0; round < 200; round++) {
        integers all = {(int)random_between(1, 4)}, a = all,
                 b = {(int)random_between(0, all.count)};
        for (int axis = 0; axis < all.count; axis++) {
            int64_t count = random_chance(0.03) ? 0 : random_between(1, 3);
            int in_b = axis - (all.count - b.count);
            all.items[axis] = a.items[axis] = random_chance(0.3) ? 1 : count;
            if (in_b >= 0)
                b.items[in_b] = random_chance(0.3) ? 1 : count;
            if (in_b >= 0 && a.items[axis] == 1)
                all.items[axis] = b.items[in_b];
        }
        int64_t m = random_between(1, 9), k = random_between(0, 18), n = random_between(1, 9);
        bool swap = random_chance(0.5);
        operands given = random_operands(swap ? b : a, swap ? a : b, m, k, n, round % 4);
        expect_result(matmul_of(given), naive_matmul(given, with_matrix(all, m, n, false)), CLOSE);
        free_tensors();
    }
}

TEST(applies_an_epilogue_along_either_axis) {
    static const int64_t sizes[][3] = {{7, 20, 70}, {30, 300, 9}, {2, 32, 40},  {20, 40, 1},
                                       {1, 0, 5},   {1, 1, 1},    {2, 70000, 3}};
    for (size_t round = 0; round < 8 * COUNT_OF(sizes); round++) {
        const int64_t *size = sizes[round / 8];
        operands given = random_operands(SHAPE(2), SHAPE(random_between(1, 2)), size[0], size[1],
                                         size[2], (int)(round % 4));
        td_tensor wanted = naive_matmul(given, SHAPE(2, size[0], size[2]));
        int axis = round & 4 ? -2 : -1;
        call made = with_arg(matmul_of(given), integer_arg("bias_axis", axis));
        made = with_random_epilogue(made, wanted, wanted.rank + axis);
        expect_result(random_chance(0.5) ? in_model(made) : made, wanted, 10 * LOOSE);
        free_tensors();
    }
}

TEST(gives_a_sample_the_same_bits_in_any_batch) {
    static const int64_t sizes[][2] = {{600, 40}, {600, 1}, {20000, 3}};
    for (size_t round = 0; round < 4 * COUNT_OF(sizes); round++) {
        const int64_t *size = sizes[round / 4];
        integers none = {0}, batch = round & 1 ? SHAPE(10) : none;
        expect_batch_invariant(matmul_of(
            random_operands(batch, none, round & 1 ? 2 : 10, size[0], size[1], (int)(round & 2))));
        free_tensors();
    }
}

TEST(streams_results_that_are_larger_than_a_span) {
    expect_product(1100, 2, 1000, 0);
    expect_product(2, 1, 1100000, 0);
}

TEST(keeps_long_sums_accurate) {
    enum { K = 4000000 };
    td_tensor tenths = filled(TD_FLOAT32, SHAPE(1, K), 0.1);
    td_tensor wanted = filled(TD_FLOAT32, SHAPE(1, 2), 0.1 * K);
    for (int flip = 0; flip < 2; flip++) {
        td_tensor ones = filled(TD_FLOAT32, with_matrix((integers){0}, K, 2, flip), 1);
        expect_result(matmul_of((operands){tenths, ones, false, flip}), wanted, LOOSE);
    }
    free_tensors();
}

TEST(refuses_operands_that_do_not_fit) {
    td_tensor wide = zeros(TD_FLOAT32, SHAPE(2, 3, 4));
    expect_refusal(matmul_of((operands){wide, wide}), TD_INVALID_ARGUMENT, "expected 4 rows");
    expect_refusal(matmul_of((operands){wide, zeros(TD_FLOAT32, SHAPE(4))}), TD_INVALID_ARGUMENT,
                   "b:");
    expect_refusal(matmul_of((operands){wide, zeros(TD_FLOAT32, SHAPE(3, 4, 1))}),
                   TD_INVALID_ARGUMENT, "broadcast");
    td_tensor empty = zeros(TD_FLOAT32, SHAPE(INT64_C(1) << 39, 0));
    expect_refusal(matmul_of((operands){empty, empty, false, true}), TD_TOO_LARGE, "the result");
    free_tensors();
}

static void expect_bounded(integers a, integers b, size_t arena_bytes) {
    operands given = {shape_only(TD_FLOAT32, a), shape_only(TD_FLOAT32, b)};
    expect_bounded_work(matmul_of(given), arena_bytes);
}

TEST(bounds_the_work_of_extreme_shapes) {
    const int64_t million = 1 << 20, huge = INT64_C(1) << 40;
    expect_bounded(SHAPE(million, 4096), SHAPE(4096, million), 0);
    expect_bounded(SHAPE(million, 0), SHAPE(0, million), 0);
    expect_bounded(SHAPE(1, 1), SHAPE(1, huge), 0);
    expect_bounded(SHAPE(huge, 1, 1), SHAPE(huge, 1, 1), 0);
    expect_bounded(SHAPE(1, huge), SHAPE(huge, 1), 64 << 20);
    expect_bounded(SHAPE(64, 64 * million), SHAPE(64 * million, 64), 256 << 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference_at_every_small_size),
        cmocka_unit_test(matches_the_reference_across_blocks),
        cmocka_unit_test(broadcasts_the_leading_axes),
        cmocka_unit_test(applies_an_epilogue_along_either_axis),
        cmocka_unit_test(gives_a_sample_the_same_bits_in_any_batch),
        cmocka_unit_test(streams_results_that_are_larger_than_a_span),
        cmocka_unit_test(keeps_long_sums_accurate),
        cmocka_unit_test(refuses_operands_that_do_not_fit),
        cmocka_unit_test(bounds_the_work_of_extreme_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
