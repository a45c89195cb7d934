#include "tests/kernels/windows.h"

#include "tests/testing.h"

window_args square_window(int64_t kernel, int64_t stride, int64_t pads, int64_t dilation) {
    return (window_args){
        {kernel, kernel}, {stride, stride}, {dilation, dilation}, {pads, pads, pads, pads}};
}

pair random_pair(int64_t most) {
    return (pair){random_between(1, most), random_between(1, most)};
}

call with_steps(call base, window_args shape) {
    base = with_arg(base, pair_arg("stride", shape.stride));
    base = with_arg(base, pair_arg("dilation", shape.dilation));
    return with_arg(base, pads_arg("pads", shape.pads));
}

call with_window(call base, window_args shape) {
    return with_steps(with_arg(base, pair_arg("kernel", shape.kernel)), shape);
}
