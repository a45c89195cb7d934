#include "tests/kernels/reference_lines.h"

int64_t line_count(td_tensor tensor, int axis) {
    return td_axes_count(&tensor, 0, axis) * td_axes_count(&tensor, axis + 1, tensor.rank);
}

tensor_line line_at(td_tensor tensor, int axis, int64_t number) {
    int64_t length = tensor.shape[axis], inner = td_axes_count(&tensor, axis + 1, tensor.rank);
    return (tensor_line){number / inner * length * inner + number % inner, inner, length};
}

td_dtype random_number_dtype(void) {
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT32, TD_FLOAT64, TD_INT32, TD_INT64};
    return dtypes[random_between(0, COUNT_OF(dtypes) - 1)];
}

td_tensor random_numbers(td_dtype dtype, integers shape) {
    td_tensor x = random_tensor(dtype, shape);
    if (dtype == TD_FLOAT32 || dtype == TD_FLOAT64)
        return random_chance(0.5) ? sometimes_awkward(x) : x;
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++)
        set_element(x, i, get_element(x, i) - 128);
    return x;
}
