/* gather, gather_elements, gather_nd, scatter_nd, tril and triu. */
#include "tests/kernels/harness.h"

static td_dtype any_dtype(void) {
    return (td_dtype)random_between(TD_FLOAT32, TD_DTYPE_END - 1);
}

static td_dtype index_dtype(void) {
    return random_chance(0.5) ? TD_INT32 : TD_INT64;
}

/* One axis in several is long enough for a few vectors. */
static integers small_shape(int64_t rank) {
    integers shape = {(int)rank};
    int64_t long_axis = random_between(0, rank);
    for (int i = 0; i < rank; i++)
        shape.items[i] = random_between(1, i == long_axis ? 70 : 4);
    return shape;
}

static void append_axes(integers *shape, td_tensor tensor, int first, int last) {
    for (int axis = first; axis < last; axis++)
        shape->items[shape->count++] = tensor.shape[axis];
}

/* Consecutive indices address `depth` axes of x in turn, from `first` on. */
static td_tensor random_indices(integers shape, td_tensor x, int first, int depth) {
    td_tensor indices = zeros(index_dtype(), shape);
    for (int64_t i = 0; i < td_tensor_count(&indices); i++) {
        int64_t length = x.shape[first + i % depth];
        set_element(indices, i, (double)random_between(-length, length - 1));
    }
    return indices;
}

static int64_t index_at(td_tensor indices, int64_t at, int64_t length) {
    return ((int64_t)get_element(indices, at) + length) % length;
}

/* The offset in x, within one batch, that a tuple points to. */
static int64_t tuple_offset(td_tensor x, int first, td_tensor indices, int64_t tuple) {
    int64_t depth = indices.shape[indices.rank - 1], offset = 0;
    for (int i = 0; i < depth; i++)
        offset += index_at(indices, tuple * depth + i, x.shape[first + i]) *
                  td_axes_count(&x, first + i + 1, x.rank);
    return offset;
}

static call indexed(const char *op, td_tensor x, td_tensor indices) {
    return CALL(op, tensor_arg("x", x), tensor_arg("indices", indices));
}

static call scatter_nd(td_tensor x, td_tensor indices, td_tensor updates) {
    return with_arg(indexed("scatter_nd", x, indices), tensor_arg("updates", updates));
}

TEST(gather_matches_the_reference) {
    for (int round = 0; round < 150; round++) {
        td_tensor x = random_tensor(any_dtype(), small_shape(random_between(1, 3)));
        int axis = (int)random_between(0, x.rank - 1);
        td_tensor indices = random_indices(small_shape(random_between(0, 2)), x, axis, 1);
        integers shape = {0};
        append_axes(&shape, x, 0, axis);
        append_axes(&shape, indices, 0, indices.rank);
        append_axes(&shape, x, axis + 1, x.rank);
        td_tensor y = zeros(x.dtype, shape);
        int64_t inner = td_axes_count(&x, axis + 1, x.rank), picks = td_tensor_count(&indices);
        for (int64_t i = 0; i < td_tensor_count(&y); i++) {
            int64_t index = index_at(indices, i / inner % picks, x.shape[axis]);
            set_element(
                y, i,
                get_element(x, (i / inner / picks * x.shape[axis] + index) * inner + i % inner));
        }
        expect_result(with_arg(indexed("gather", x, indices),
                               integer_arg("axis", round % 2 ? axis : axis - x.rank)),
                      y, EXACT);
        free_tensors();
    }
}

TEST(gather_elements_matches_the_reference) {
    for (int round = 0; round < 100; round++) {
        td_tensor x = random_tensor(any_dtype(), small_shape(random_between(1, 4)));
        int axis = (int)random_between(0, x.rank - 1);
        integers shape = shape_of(x);
        for (int i = 0; i < x.rank; i++)
            shape.items[i] = random_between(1, i == axis ? 9 : x.shape[i]);
        td_tensor indices = random_indices(shape, x, axis, 1), y = zeros(x.dtype, shape);
        for (int64_t i = 0; i < td_tensor_count(&y); i++) {
            int64_t offset = 0;
            for (int along = 0; along < x.rank; along++) {
                int64_t own = i / td_axes_count(&y, along + 1, y.rank) % y.shape[along];
                offset = offset * x.shape[along] +
                         (along == axis ? index_at(indices, i, x.shape[axis]) : own);
            }
            set_element(y, i, get_element(x, offset));
        }
        expect_result(with_arg(indexed("gather_elements", x, indices), integer_arg("axis", axis)),
                      y, EXACT);
        free_tensors();
    }
}

/* Indices for x, with `shared` of its axes in front. `picked` gets the shape of the slices. */
static td_tensor random_tuples(td_tensor x, int shared, integers *picked) {
    int depth = (int)random_between(0, x.rank - shared);
    td_tensor own = shape_only(TD_INT64, small_shape(random_between(0, 2)));
    *picked = (integers){0};
    append_axes(picked, x, 0, shared);
    append_axes(picked, own, 0, own.rank);
    integers shape = *picked;
    shape.items[shape.count++] = depth;
    append_axes(picked, x, shared + depth, x.rank);
    return random_indices(shape, x, shared, depth);
}

TEST(gather_nd_matches_the_reference) {
    for (int round = 0; round < 100; round++) {
        td_tensor x = random_tensor(any_dtype(), small_shape(random_between(1, 3)));
        int shared = (int)random_between(0, x.rank - 1);
        integers shape;
        td_tensor indices = random_tuples(x, shared, &shape), y = zeros(x.dtype, shape);
        int64_t slice = td_axes_count(&y, indices.rank - 1, y.rank);
        for (int64_t i = 0; i < td_tensor_count(&y); i++) {
            int64_t batch = i / td_axes_count(&y, shared, y.rank);
            set_element(y, i,
                        get_element(x, batch * td_axes_count(&x, shared, x.rank) +
                                           tuple_offset(x, shared, indices, i / slice) +
                                           i % slice));
        }
        expect_result(with_arg(indexed("gather_nd", x, indices), integer_arg("batch_dims", shared)),
                      y, EXACT);
        free_tensors();
    }
}

static void expect_scatter(td_tensor x, td_tensor indices, td_tensor updates) {
    td_tensor y = zeros(x.dtype, shape_of(x));
    int64_t slice = td_axes_count(&updates, indices.rank - 1, updates.rank);
    for (int64_t i = 0; i < td_tensor_count(&y); i++)
        set_element(y, i, get_element(x, i));
    for (int64_t i = 0; i < td_tensor_count(&updates); i++)
        set_element(y, tuple_offset(x, 0, indices, i / slice) + i % slice, get_element(updates, i));
    expect_result(scatter_nd(x, indices, updates), y, EXACT);
    free_tensors();
}

TEST(scatter_nd_matches_the_reference) {
    for (int round = 0; round < 100; round++) {
        td_tensor x = random_tensor(any_dtype(), small_shape(random_between(0, 3)));
        integers shape;
        td_tensor indices = random_tuples(x, 0, &shape);
        expect_scatter(x, indices, random_tensor(x.dtype, shape));
    }
}

TEST(of_many_updates_for_a_slice_the_last_counts) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(20000));
    expect_scatter(x, random_indices(SHAPE(30000, 1), x, 0, 1),
                   random_tensor(x.dtype, SHAPE(30000)));
}

TEST(triangles_match_the_reference) {
    for (int round = 0; round < 100; round++) {
        td_tensor x = random_planes(any_dtype()), y = zeros(x.dtype, shape_of(x));
        int64_t height = x.shape[x.rank - 2], width = x.shape[x.rank - 1];
        int64_t diagonal = random_between(-height - 1, width + 1);
        bool upper = round % 2;
        for (int64_t i = 0; i < td_tensor_count(&x); i++) {
            int64_t own = i % width - i / width % height;
            set_element(y, i, (upper ? own >= diagonal : own <= diagonal) ? get_element(x, i) : 0);
        }
        expect_result(
            CALL(upper ? "triu" : "tril", tensor_arg("x", x), integer_arg("diagonal", diagonal)), y,
            EXACT);
        free_tensors();
    }
}

TEST(no_indices) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(3, 2)), none = zeros(x.dtype, SHAPE(0, 2));
    expect_result(indexed("gather", x, zeros(TD_INT64, SHAPE(0))), none, EXACT);
    expect_result(scatter_nd(x, zeros(TD_INT64, SHAPE(0, 1)), none), x, EXACT);
}

TEST(an_index_out_of_range_is_refused) {
    static const char *const ops[] = {"gather", "gather_elements", "gather_nd"};
    static const double wrong[] = {3, -4, 0x1p32, -0x1p63};
    for (size_t i = 0; i < 2 * COUNT_OF(wrong); i++) {
        td_tensor x = zeros(TD_FLOAT32, SHAPE(3, i % 2 ? 1 : 2));
        td_tensor indices = tensor_of(TD_INT64, SHAPE(2, 1), VALUES(0, wrong[i / 2]));
        for (size_t op = 0; op < COUNT_OF(ops); op++)
            expect_refusal(indexed(ops[op], x, indices), TD_INVALID_ARGUMENT, "out of range");
        expect_refusal(scatter_nd(x, indices, zeros(x.dtype, SHAPE(2, x.shape[1]))),
                       TD_INVALID_ARGUMENT, "out of range");
    }
    expect_refusal(indexed("gather", zeros(TD_FLOAT32, SHAPE(0)), zeros(TD_INT32, SHAPE(1))),
                   TD_INVALID_ARGUMENT, "length 0");
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(3, 2)), three = zeros(TD_INT64, SHAPE(1, 3));
    expect_refusal(indexed("gather", x, x), TD_INVALID_ARGUMENT, "int32 or int64");
    expect_refusal(with_arg(indexed("gather", x, three), integer_arg("axis", 2)),
                   TD_INVALID_ARGUMENT, "no axis 2");
    expect_refusal(indexed("gather", x, zeros(TD_INT64, SHAPE(1, 1, 1, 1, 1, 1, 1, 1))),
                   TD_INVALID_ARGUMENT, "9 axes");
    expect_refusal(indexed("gather_elements", x, three), TD_INVALID_ARGUMENT, "does not fit");
    expect_refusal(indexed("gather_nd", x, three), TD_INVALID_ARGUMENT, "only 2 axes");
    expect_refusal(with_arg(indexed("gather_nd", x, three), integer_arg("batch_dims", 1)),
                   TD_INVALID_ARGUMENT, "batch_dims");
    expect_refusal(scatter_nd(x, zeros(TD_INT64, SHAPE(1, 1)), x), TD_INVALID_ARGUMENT, "updates");
}

TEST(work_is_bounded) {
    const int64_t many = INT64_C(1) << 30;
    td_tensor x = shape_only(TD_FLOAT32, SHAPE(2, many));
    expect_bounded_work(indexed("gather", x, shape_only(TD_INT32, SHAPE(5))), 0);
    expect_bounded_work(indexed("gather_nd", x, shape_only(TD_INT32, SHAPE(many, 2))), 0);
    expect_bounded_work(indexed("gather_elements", x, shape_only(TD_INT32, SHAPE(3, many))), 0);
    expect_bounded_work(scatter_nd(shape_only(x.dtype, SHAPE(4)),
                                   shape_only(TD_INT32, SHAPE(many, 1)),
                                   shape_only(x.dtype, SHAPE(many))),
                        4096);
    expect_bounded_work(CALL("tril", tensor_arg("x", x)), 0);
    expect_bounded_work(CALL("masked_select", tensor_arg("mask", shape_only(TD_BOOL8, SHAPE(2))),
                             tensor_arg("x", x)),
                        4096);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gather_matches_the_reference),
        cmocka_unit_test(gather_elements_matches_the_reference),
        cmocka_unit_test(gather_nd_matches_the_reference),
        cmocka_unit_test(scatter_nd_matches_the_reference),
        cmocka_unit_test(of_many_updates_for_a_slice_the_last_counts),
        cmocka_unit_test(triangles_match_the_reference),
        cmocka_unit_test(no_indices),
        cmocka_unit_test(an_index_out_of_range_is_refused),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
