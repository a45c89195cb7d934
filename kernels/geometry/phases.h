/* A window's taps, sorted by the cells that they reach. With a stride, a tap only meets every
 * stride-th cell, and the taps that meet the same cells are a phase. Seen from those cells, a phase
 * is a window of stride 1 over the positions. */
#pragma once

#include "kernels/geometry/window.h"

/* Tap t is in phase t % count. */
typedef struct {
    window_axis axis;
    int64_t count;
    int64_t short_taps, long_phases; /* the first `long_phases` have one tap more than the rest */
} tap_phases;

tap_phases phases_of(const window_axis *axis);

/* A phase's taps, as places in the list of all taps sorted by phase. */
static inline range phase_taps(const tap_phases *phases, int64_t phase) {
    int64_t first = phase * phases->short_taps + smaller(phase, phases->long_phases);
    return (range){first, first + phases->short_taps + (phase < phases->long_phases)};
}

/* The phase at a place in that list. */
int64_t phase_at(const tap_phases *phases, int64_t place);

/* The window of a phase, with one position for each of the `cells` that it reaches. There may be
 * none. Its dilation is negative. */
window_axis phase_window(const tap_phases *phases, int64_t phase, range cells, int64_t *first_cell);
