#include "tests/kernels/reference_pooling.h"

#include <assert.h>
#include <math.h>

pooling square_pooling(int64_t kernel, int64_t stride, int64_t pads) {
    return (pooling){square_window(kernel, stride, pads, 1)};
}

pooling random_pooling(void) {
    static const int64_t common[][2] = {{2, 2}, {3, 1}, {3, 2}, {5, 1}, {7, 2}, {1, 1}};
    const int64_t *usual = common[random_between(0, random_chance(0.7) ? 2 : 5)];
    pooling how = square_pooling(usual[0], usual[1], 0);
    if (random_chance(0.5)) {
        how.window.kernel = random_pair(random_chance(0.8) ? 4 : 40);
        how.window.stride = random_chance(0.2) ? how.window.kernel : random_pair(4);
        how.window.dilation = random_pair(random_chance(0.5) ? 1 : 4);
    }
    pair most = {how.window.kernel.height - 1, how.window.kernel.width - 1};
    if (random_chance(0.7))
        how.window.pads = (sides){random_between(0, most.height), random_between(0, most.height),
                                  random_between(0, most.width), random_between(0, most.width)};
    how.ceil_mode = random_chance(0.3);
    how.count_include_pad = random_chance(0.5);
    return how;
}

call with_pooling(call base, pooling how) {
    return with_arg(with_window(base, how.window), bool_arg("ceil_mode", how.ceil_mode));
}

static window window_of(pair size, pooling how) {
    window_args w = how.window;
    return (window){
        {size.height, w.kernel.height, w.stride.height, w.dilation.height, w.pads.top,
         w.pads.bottom},
        {size.width, w.kernel.width, w.stride.width, w.dilation.width, w.pads.left, w.pads.right}};
}

static int64_t taps_within(window_axis axis, int64_t position, int64_t first, int64_t last) {
    int64_t count = 0;
    for (int64_t tap = 0; tap < axis.kernel; tap++) {
        int64_t at = position * axis.stride + tap * axis.dilation - axis.before;
        count += at >= first && at < last;
    }
    return count;
}

static int64_t naive_count(window_axis axis, bool ceil_mode) {
    int64_t room = axis.size + axis.before + axis.after - axis.dilation * (axis.kernel - 1) - 1;
    double steps = (double)room / (double)axis.stride;
    int64_t count = (int64_t)(ceil_mode ? ceil(steps) : floor(steps)) + 1;
    count -= ceil_mode && (count - 1) * axis.stride >= axis.size + axis.before;
    for (int64_t position = 0; position < count; position++) {
        if (taps_within(axis, position, 0, axis.size) == 0)
            return 0;
    }
    return count;
}

pair naive_pooled_size(pair size, pooling how) {
    window axes = window_of(size, how);
    pair counts = {naive_count(axes.down, how.ceil_mode), naive_count(axes.across, how.ceil_mode)};
    return counts.height > 0 && counts.width > 0 ? counts : (pair){0};
}

/* The window of one element of the result. */
typedef struct {
    window axes;
    int64_t plane, row, column;
} place;

static place place_of(pair size, pair pooled, pooling how, int64_t index) {
    assert(pooled.height > 0 && pooled.width > 0);
    int64_t row = index / pooled.width;
    return (place){window_of(size, how), row / pooled.height, row % pooled.height,
                   index % pooled.width};
}

/* Steps to the next tap that is an element of the input, and gives that element; -1 after the last.
 */
static int64_t next_input(const place *at, pair *tap) {
    const window_axis *down = &at->axes.down, *across = &at->axes.across;
    for (; tap->height < down->kernel; *tap = (pair){tap->height + 1, 0}) {
        int64_t row = at->row * down->stride + tap->height * down->dilation - down->before;
        while (row >= 0 && row < down->size && tap->width < across->kernel) {
            int64_t column =
                at->column * across->stride + tap->width++ * across->dilation - across->before;
            if (column >= 0 && column < across->size)
                return (at->plane * down->size + row) * across->size + column;
        }
    }
    return -1;
}

static int64_t naive_argmax(td_tensor x, place at) {
    pair tap = {0};
    int64_t best = next_input(&at, &tap);
    for (int64_t i = best; i >= 0; i = next_input(&at, &tap)) {
        if (get_element(x, i) > get_element(x, best) || isnan(get_element(x, i)))
            best = i;
    }
    return best;
}

static double counted_taps(window_axis axis, int64_t position, bool with_pads) {
    return (double)(with_pads ? taps_within(axis, position, -axis.before, axis.size + axis.after)
                              : taps_within(axis, position, 0, axis.size));
}

static double naive_divisor(place at, pooling how) {
    return counted_taps(at.axes.down, at.row, how.count_include_pad) *
           counted_taps(at.axes.across, at.column, how.count_include_pad);
}

static td_tensor rounded_to(td_dtype dtype, td_tensor sums) {
    return tensor_of(dtype, shape_of(sums), sums.data);
}

td_tensor naive_max_pool(td_tensor x, pooling how) {
    pair size = plane_size(&x), pooled = naive_pooled_size(size, how);
    td_tensor y = zeros(x.dtype, shape_with_planes(x, pooled));
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++)
        set_element(y, i, get_element(x, naive_argmax(x, place_of(size, pooled, how, i))));
    return y;
}

td_tensor naive_max_pool_indices(td_tensor x, pooling how) {
    pair size = plane_size(&x), pooled = naive_pooled_size(size, how);
    td_tensor y = zeros(TD_INT64, shape_with_planes(x, pooled));
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
        int64_t index = naive_argmax(x, place_of(size, pooled, how, i));
        set_element(y, i, (double)(index % (size.height * size.width)));
    }
    return y;
}

td_tensor naive_max_pool_backward(td_tensor x, td_tensor grad, pooling how) {
    td_tensor sums = zeros(TD_FLOAT64, shape_of(x));
    for (int64_t i = 0, count = td_tensor_count(&grad); i < count; i++) {
        int64_t best = naive_argmax(x, place_of(plane_size(&x), plane_size(&grad), how, i));
        set_element(sums, best, get_element(sums, best) + get_element(grad, i));
    }
    return rounded_to(x.dtype, sums);
}

td_tensor naive_avg_pool(td_tensor x, pooling how) {
    pair size = plane_size(&x), pooled = naive_pooled_size(size, how);
    td_tensor y = zeros(x.dtype, shape_with_planes(x, pooled));
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
        place at = place_of(size, pooled, how, i);
        pair tap = {0};
        double sum = 0;
        for (int64_t j; (j = next_input(&at, &tap)) >= 0;)
            sum += get_element(x, j);
        set_element(y, i, sum / naive_divisor(at, how));
    }
    return y;
}

td_tensor naive_avg_pool_backward(td_tensor grad, pair size, pooling how) {
    td_tensor sums = zeros(TD_FLOAT64, shape_with_planes(grad, size));
    for (int64_t i = 0, count = td_tensor_count(&grad); i < count; i++) {
        place at = place_of(size, plane_size(&grad), how, i);
        pair tap = {0};
        double share = get_element(grad, i) / naive_divisor(at, how);
        for (int64_t j; (j = next_input(&at, &tap)) >= 0;)
            set_element(sums, j, get_element(sums, j) + share);
    }
    return rounded_to(grad.dtype, sums);
}
