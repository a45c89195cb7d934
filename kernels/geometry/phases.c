#include "kernels/geometry/phases.h"

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

tap_phases phases_of(const window_axis *axis) {
    int64_t period = axis->stride / common_divisor(axis->stride, axis->dilation);
    int64_t count = smaller(period, axis->kernel);
    return (tap_phases){*axis, count, axis->kernel / count, axis->kernel % count};
}

int64_t phase_at(const tap_phases *phases, int64_t place) {
    if (place < phases->long_phases * (phases->short_taps + 1))
        return place / (phases->short_taps + 1);
    return (place - phases->long_phases) / phases->short_taps;
}

window_axis phase_window(const tap_phases *phases, int64_t phase, range cells,
                         int64_t *first_cell) {
    const window_axis *axis = &phases->axis;
    int64_t origin = window_cell(axis, 0, phase);
    int64_t first = divide_up(cells.first - origin, axis->stride);
    range taps = phase_taps(phases, phase);
    *first_cell = origin + first * axis->stride;
    return (window_axis){.size = axis->count,
                         .kernel = taps.last - taps.first,
                         .stride = 1,
                         .dilation = -(phases->count * axis->dilation / axis->stride),
                         .before = -first,
                         .count = divide_up(cells.last - origin, axis->stride) - first};
}
