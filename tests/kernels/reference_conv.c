#include "tests/kernels/reference_conv.h"

#include <math.h>

layer_case square(int64_t images, int64_t groups, int64_t inputs, int64_t outputs, int64_t size,
                  int64_t kernel, int64_t stride, int64_t pad) {
    return (layer_case){images,  groups,       inputs,
                        outputs, {size, size}, square_window(kernel, stride, pad, 1)};
}

static bool fit(const layer_case *given, window *fitted) {
    td_error error;
    return window_fit(&given->window, given->size, false, fitted, &error);
}

layer_tensors make_tensors(const layer_case *given, td_dtype dtype,
                           td_tensor (*make)(td_dtype, integers)) {
    window fitted;
    assert_true(fit(given, &fitted));
    int64_t inputs = given->groups * given->inputs, outputs = given->groups * given->outputs;
    return (layer_tensors){
        make(dtype, SHAPE(given->images, inputs, given->size.height, given->size.width)),
        make(dtype, SHAPE(outputs, given->inputs, fitted.down.kernel, fitted.across.kernel)),
        make(dtype, SHAPE(given->images, outputs, fitted.down.count, fitted.across.count))};
}

call with_layer(call made, const layer_case *given) {
    return with_arg(with_steps(made, given->window), integer_arg("groups", given->groups));
}

static td_tensor converted(td_tensor tensor, td_dtype dtype) {
    td_tensor copy = zeros(dtype, shape_of(tensor));
    for (int64_t i = 0, count = td_tensor_count(&tensor); i < count; i++)
        set_element(copy, i, get_element(tensor, i));
    return copy;
}

static layer_tensors all_converted(layer_tensors in, td_dtype dtype) {
    return (layer_tensors){converted(in.x, dtype), converted(in.weight, dtype),
                           converted(in.y, dtype)};
}

/* Each product of a weight and a pixel joins one element of each tensor, and adds to all three. */
static void add_tap(const window *fitted, pair tap, layer_tensors in, layer_tensors out,
                    int64_t x_start, int64_t w, int64_t y_start) {
    const double *x = in.x.data, *weight = in.weight.data, *y = in.y.data;
    range rows = window_positions(&fitted->down, tap.height);
    range columns = window_positions(&fitted->across, tap.width);
    for (int64_t row = rows.first; row < rows.last; row++) {
        for (int64_t column = columns.first; column < columns.last; column++) {
            int64_t i = x_start +
                        window_index(&fitted->down, row, tap.height) * fitted->across.size +
                        window_index(&fitted->across, column, tap.width);
            int64_t o = y_start + row * fitted->across.count + column;
            ((double *)out.y.data)[o] += x[i] * weight[w];
            ((double *)out.x.data)[i] += y[o] * weight[w];
            ((double *)out.weight.data)[w] += x[i] * y[o];
        }
    }
}

layer_tensors naive_layer(const layer_case *given, layer_tensors tensors) {
    window fitted;
    assert_true(fit(given, &fitted));
    layer_tensors in = all_converted(tensors, TD_FLOAT64);
    layer_tensors out = make_tensors(given, TD_FLOAT64, zeros);
    int64_t width = fitted.across.kernel, taps = fitted.down.kernel * width;
    for (int64_t w = 0, count = td_tensor_count(&in.weight); w < count; w++) {
        int64_t output = w / taps / given->inputs;
        int64_t input = output / given->outputs * given->inputs + w / taps % given->inputs;
        for (int64_t image = 0; image < given->images; image++)
            add_tap(&fitted, (pair){w % taps / width, w % width}, in, out,
                    (image * in.x.shape[1] + input) * td_axes_count(&in.x, 2, 4), w,
                    (image * in.y.shape[1] + output) * td_axes_count(&in.y, 2, 4));
    }
    return all_converted(out, tensors.x.dtype);
}

sides random_pads(int64_t most) {
    return (sides){random_between(0, most), random_between(0, most), random_between(0, most),
                   random_between(0, most)};
}

layer_case with_random_window(layer_case given) {
    window fitted;
    do {
        given.size = (pair){random_between(0, 12), random_between(0, 40)};
        given.window = (window_args){
            random_pair(random_chance(0.2) ? 1 : 5), random_pair(random_between(1, 4)),
            random_pair(random_between(1, 3)), random_pads(random_between(0, 5))};
    } while (!fit(&given, &fitted));
    return given;
}

void make_untrained(td_tensor weight, range elements, untrained_kind kind) {
    for (int64_t i = elements.first; i < elements.last; i++) {
        double given = get_element(weight, i);
        double made[] = {round(given * 300), fabs(given), random_chance(0.3) ? given : 0,
                         round(given * 4) / 8};
        set_element(weight, i, made[kind]);
    }
}

td_tensor spotted(td_dtype dtype, integers shape) {
    td_tensor images = zeros(dtype, shape);
    int64_t plane = td_axes_count(&images, 2, 4);
    for (int64_t i = 0; i < td_tensor_count(&images); i++) {
        if (i % plane % 23 == 5)
            set_element(images, i, (double)random_between(1, 99));
    }
    return images;
}

void expect_own_terms(td_tensor got, td_tensor wanted, td_tensor sizes, int64_t stride) {
    int64_t plane = td_axes_count(&got, 2, 4);
    for (int64_t i = 0; i < td_tensor_count(&got); i++) {
        double error = fabs(get_element(got, i) - get_element(wanted, i));
        if (i / plane % got.shape[1] % stride == 0 && !(error <= 2e-6 * get_element(sizes, i)))
            fail_msg("element %ld is %g, not %g", (long)i, get_element(got, i),
                     get_element(wanted, i));
    }
}

static td_tensor absolute_values(td_tensor given) {
    return compute(CALL("abs", tensor_arg("x", given)));
}

layer_tensors absolute(layer_tensors tensors) {
    return (layer_tensors){absolute_values(tensors.x), absolute_values(tensors.weight),
                           absolute_values(tensors.y)};
}

void spoil_pixels(td_tensor images) {
    const double values[] = {NAN, INFINITY, -3.4e38, 1e20};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        set_element(images, random_between(0, td_tensor_count(&images) - 1), values[i]);
}

void expect_unspoilt(td_tensor got, td_tensor wanted) {
    for (int64_t i = 0; i < td_tensor_count(&got); i++) {
        double is = get_element(got, i), should = get_element(wanted, i);
        if (fabs(should) < 1e6 ? !(fabs(is - should) < 0.01) : fabs(is) < 1e6)
            fail_msg("element %ld is %g, not %g", (long)i, is, should);
    }
}
