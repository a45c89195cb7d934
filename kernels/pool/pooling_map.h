/* Pooling along one axis, as an axis map. */
#pragma once

#include "kernels/separable/axis_map.h"

/* From elements to the sums of their windows, and the gradient of the means. */
axis_map pooling_map(const window_axis *axis, bool count_pads);
axis_map pooling_gradient_map(const window_axis *axis, bool count_pads);
