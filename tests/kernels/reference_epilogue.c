#include "tests/kernels/reference_epilogue.h"

#include "tests/kernels/tensors.h"

#include <math.h>

static const double ALPHA = -0.5, BETA = 1.5;

enum { NONE, RELU, CLIP, GELU, LEAKY_RELU };
static const char *const activations[] = {"none", "relu", "clip", "gelu", "leaky_relu"};

static double activated(int64_t activation, double x) {
    switch (activation) {
    case RELU:
        return x < 0 ? 0 : x;
    case CLIP:
        return x < ALPHA ? ALPHA : x > BETA ? BETA : x;
    case GELU:
        return x * (1 + erf(x / sqrt(2))) / 2;
    case LEAKY_RELU:
        return x < 0 ? ALPHA * x : x;
    default:
        return x;
    }
}

/* Half of the time a random tensor that the call is given, and otherwise one of `neutral`. */
static td_tensor optional_operand(call *made, const char *name, td_dtype dtype, integers shape,
                                  double neutral) {
    if (random_chance(0.5))
        return filled(dtype, shape, neutral);
    td_tensor operand = random_tensor(dtype, shape);
    *made = with_arg(*made, tensor_arg(name, operand));
    return operand;
}

call with_random_epilogue(call base, td_tensor sums, int channel_axis) {
    int64_t channels = sums.shape[channel_axis];
    int64_t inner = td_axes_count(&sums, channel_axis + 1, sums.rank);
    td_tensor scale = optional_operand(&base, "scale", sums.dtype, SHAPE(channels), 1);
    td_tensor bias = optional_operand(&base, "bias", sums.dtype, SHAPE(channels), 0);
    td_tensor residual = optional_operand(&base, "residual", sums.dtype, shape_of(sums), 0);
    int64_t activation = random_between(NONE, LEAKY_RELU);
    double post_scale = random_chance(0.2) ? -0.5 : 1, post_shift = random_chance(0.2) ? 3 : 0;
    bool residual_last = random_chance(0.3);
    for (int64_t i = 0, count = td_tensor_count(&sums); i < count; i++) {
        int64_t channel = i / inner % channels;
        double y = get_element(sums, i) * get_element(scale, channel) + get_element(bias, channel);
        y = activated(activation, residual_last ? y : y + get_element(residual, i));
        set_element(sums, i,
                    y * post_scale + post_shift + (residual_last ? get_element(residual, i) : 0));
    }
    const argument more[] = {
        text_arg("activation", activations[activation]),
        number_arg("alpha", ALPHA),
        number_arg("beta", BETA),
        number_arg("post_scale", post_scale),
        number_arg("post_shift", post_shift),
        bool_arg("residual_last", residual_last),
    };
    for (size_t i = 0; i < COUNT_OF(more); i++)
        base = with_arg(base, more[i]);
    return base;
}
